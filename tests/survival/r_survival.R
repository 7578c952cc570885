# Writes r_survival.json, with survival 3.5: Rscript r_survival.R > r_survival.json
library(survival)
set.seed(1)
n <- 150
i <- 1:n
rows <- data.frame(a = round(rnorm(n), 3), b = round(runif(n, 50, 70), 1), c = round(rnorm(n), 3),
                   f = c("p", "q", "r")[i %% 3 + 1], site = c("x", "y")[i %% 2 + 1],
                   w = round(runif(n, 0.3, 3), 2), count = i %% 4 + 1, family = i %% 25,
                   o = round(rnorm(n) / 3, 2), set = (i - 1) %/% 6, pair = (i - 1) %/% 2)
signal <- 0.7 * rows$a - 0.06 * (rows$b - 60) + 0.6 * (rows$f == "q")
rows$time <- ceiling(12 * rexp(n, exp(signal)))
rows$status <- rbinom(n, 1, 0.7)
rows$case <- rbinom(n, 1, plogis(signal + rnorm(25)[rows$set + 1]))
rows$rare <- as.numeric(rows$status == 0 & i %% 3 == 0)
tight <- coxph.control(eps = 1e-13, toler.chol = 1e-14, iter.max = 100)
new <- data.frame(a = c(0.5, -1), b = c(55, 66), f = c("q", "p"), site = c("x", "y"), o = c(0.2, 0))
times <- c(0.5, 1, 4, 10.5, 20)

answer <- function(fit) list(estimate = coef(fit), std_error = sqrt(diag(vcov(fit))),
                             log_likelihood = fit$loglik[2], aic = AIC(fit), bic = BIC(fit))
whole <- function(fit) {
  curves <- survfit(fit, new)
  c(answer(fit), list(concordance = concordance(fit)$concordance, zph = cox.zph(fit)$table[, 1],
                      martingale = residuals(fit),
                      survival = lapply(1:2, function(k) summary(curves[k], times)$surv)))
}
model <- Surv(time, status) ~ a + b + f
cox <- list(
  plain = whole(coxph(model, rows, control = tight)),
  strata = whole(coxph(update(model, ~ . + strata(site)), rows, control = tight)),
  offset = whole(coxph(update(model, ~ . + offset(o)), rows, control = tight)),
  weights = whole(coxph(model, rows, weights = w, control = tight)),
  frequencies = answer(coxph(model, rows[rep(i, rows$count), ], control = tight)),
  groups = answer(coxph(update(model, ~ . + strata(site)), rows, cluster = family, control = tight)))
monotone <- suppressWarnings(coxph(Surv(time, status) ~ a + rare, rows, control = tight))$loglik[2]
conditional <- list(
  set = answer(clogit(case ~ a + b + f + strata(set), rows, control = tight)),
  pair = answer(clogit(case ~ a + b + f + strata(pair), rows, control = tight)),
  frequencies = answer(clogit(case ~ a + b + f + strata(set), rows[rep(i, rows$count), ],
                              control = tight)))
cat(jsonlite::toJSON(list(rows = rows, new = new, times = times, cox = cox, monotone = monotone,
                          conditional = conditional),
                     digits = 11, auto_unbox = TRUE, dataframe = "columns"), "\n")
