# Writes r_survey.json, with survey 4.1: Rscript r_survey.R > r_survey.json
library(survey)
i <- 1:120
rows <- data.frame(a = sin(i), b = (i * 37) %% 61 / 30, f = c("p", "q", "r")[i %% 3 + 1],
                   w = 100 * (i %% 7 + 1) + i, psu = i %% 16, trials = i %% 5 + 2)
signal <- 0.6 * rows$a + 0.3 * (rows$f == "q")
rows$y <- signal + 1.5 * cos(i * i)
rows$event <- as.numeric(signal - 0.2 + 1.3 * cos(i * i) > 0)
rows$count <- floor(exp(signal / 2 + 1) * (1 + 0.9 * cos(i * i)))
rows$dead <- round(rows$trials * plogis(signal + 2 * cos(i * i)))
answer <- function(response, family, ids) {
  design <- svydesign(ids = ids, weights = ~w, data = rows)
  fit <- svyglm(as.formula(paste(response, "~ a + b + f")), design, family = family,
                control = list(epsilon = 1e-14))
  table <- summary(fit)$coefficients
  list(estimate = table[, 1], std_error = table[, 2], p = table[, 4], deviance = deviance(fit),
       factor_p = as.numeric(regTermTest(fit, ~f)$p))
}
families <- list(y = gaussian(), event = quasibinomial(), count = quasipoisson())
both <- function(response) list(rows = answer(response, families[[response]], ~1),
                                psu = answer(response, families[[response]], ~psu))
counted <- glm(cbind(dead, trials - dead) ~ a + b + f, binomial, rows)
cat(jsonlite::toJSON(list(rows = rows, svyglm = sapply(names(families), both, simplify = FALSE),
                          cbind = list(estimate = coef(counted), aic = AIC(counted))),
                     digits = 12, auto_unbox = TRUE, dataframe = "columns"), "\n")
