# Writes r_logicals.json: the residual sum of squares and rank of lm() for formulas with logicals.
# Rscript tests/design/r_logicals.R > tests/design/r_logicals.json
i <- 1:60
table <- data.frame(x = sin(i), z = cos(3 * i), flag = i %% 3 == 0, other = i %% 7 < 3,
                    f = letters[1 + i %% 4], y = sin(i^2))
formulas <- c("flag/x", "flag:x", "x + flag:x", "flag * x", "flag:other", "flag + flag:other",
              "flag:f", "f + f:flag", "flag + f:flag", "flag:other:x", "flag - 1", "x + flag - 1",
              "I(z > 0):x", "I(z > 0)/x", "I(f == 'a'):x", "I(f != 'a'):x", "flag:poly(x, 2)",
              "I(flag * x)", "I(1 * (z > 0)):x", "flag/(x + z)", "x:z + flag:x:z")
fits <- lapply(formulas, function(right) {
  fit <- lm(as.formula(paste("y ~", right)), table)
  list(rss = deviance(fit), rank = fit$rank)
})
cat(jsonlite::toJSON(setNames(fits, formulas), auto_unbox = TRUE, digits = 12), "\n")
