# Writes r_fits.json, with MASS 7.3 and lme4 1.1: Rscript r_fits.R > r_fits.json
suppressMessages({library(MASS); library(lme4)})
set.seed(1)
site <- rep(1:14, times = rep(c(3, 7, 12, 20, 1, 9, 15), 2))
n <- length(site)
rows <- data.frame(a = round(rnorm(n), 3), b = round(rnorm(n), 3), c = round(rnorm(14)[site], 3),
                   f = sample(c("p", "q", "r"), n, TRUE), site = paste0("s", site),
                   years = round(runif(n, 0.5, 3), 2), w = round(runif(n, 0.5, 2), 2),
                   trials = sample(2:8, n, TRUE))
signal <- 0.6 * rows$a + 0.3 * rows$c + 0.4 * (rows$f == "q") + 0.8 * rnorm(14)[site]
rows$y <- round(signal + rnorm(n), 3)
rows$event <- rbinom(n, 1, plogis(1.5 * signal))
rows$dead <- rbinom(n, rows$trials, plogis(signal))
rows$count <- rpois(n, rows$years * exp(signal))
rows$spread <- rnegbin(n, rows$years * exp(1 + signal), 2)

exact <- glm.control(epsilon = 1e-12, maxit = 200)
mixed <- glmerControl(optimizer = "bobyqa", tolPwrss = 1e-12, optCtrl = list(rhoend = 1e-9))
fitters <- list(
  negbin = function(terms) glm.nb(reformulate(c(terms, "offset(log(years))"), "spread"), rows, control = exact),
  gaussian = function(terms) lmer(reformulate(c(terms, "(1 | site)"), "y"), rows, REML = FALSE),
  weighted = function(terms) lmer(reformulate(c(terms, "(1 | site)"), "y"), rows, REML = FALSE, weights = w),
  binomial = function(terms) glmer(reformulate(c(terms, "(1 | site)"), "event"), rows, binomial, control = mixed),
  trials = function(terms) glmer(reformulate(c(terms, "(1 | site)"), quote(cbind(dead, trials - dead))), rows, binomial, control = mixed),
  poisson = function(terms) glmer(reformulate(c(terms, "offset(log(years))", "(1 | site)"), "count"), rows, poisson, control = mixed),
  mixed_negbin = function(terms) glmer.nb(reformulate(c(terms, "offset(log(years))", "(1 | site)"), "spread"), rows))
terms <- c("a", "b", "c", "f")
subsets <- unlist(lapply(0:4, function(k) combn(terms, k, simplify = FALSE)), recursive = FALSE)
new <- transform(rows[c(1, 30, 60), ], site = c("s1", "s4", "elsewhere"))

answer <- function(fitter) {
  fits <- lapply(subsets, function(own) suppressMessages(fitter(c("1", own))))
  full <- fits[[16]]
  is_mixed <- is(full, "merMod")
  figures <- function(fit, own) list(
    terms = I(own), aic = AIC(fit), bic = BIC(fit), log_likelihood = c(logLik(fit)),
    theta = if (!is_mixed) fit$theta else if (grepl("^Neg", family(fit)$family)) getME(fit, "glmer.nb.theta") else NA,
    group_variance = if (is_mixed) VarCorr(fit)$site[1] else NA)
  table <- coef(suppressWarnings(summary(full, use.hessian = FALSE)))
  list(models = Map(figures, fits, subsets), estimate = table[, 1],
       std_error = if (is_mixed) sqrt(diag(as.matrix(suppressWarnings(vcov(full, use.hessian = FALSE))))) else table[, 2],
       effects = if (is_mixed) as.list(setNames(ranef(full)$site[, 1], rownames(ranef(full)$site))) else NA,
       fitted = fitted(full),
       new = if (is_mixed) predict(full, new, type = "response", allow.new.levels = TRUE) else predict(full, new, type = "response"))
}
cat(jsonlite::toJSON(list(rows = rows, new = new, fits = lapply(fitters, answer)),
                     digits = I(9), auto_unbox = TRUE, dataframe = "columns", na = "null"), "\n")
