# What psych gives for the example survey with its skipped answers, written to pairwise.json.
#   Rscript tests/reference/lavaan/pairwise.R
suppressMessages({library(psych); library(jsonlite)})
items <- read.csv("examples/survey_main.csv", na.strings = c("", "99"))[-(1:3)]
fit <- fa(items, 3, rotate = "oblimin", use = "pairwise")
found <- list(
  loadings = unname(unclass(fit$loadings)), chi2 = fit$STATISTIC, tli = fit$TLI,
  calm_alpha = alpha(items[1:4], keys = c(1, 1, -1, 1), warnings = FALSE)$total$raw_alpha,
  polychoric = unname(polychoric(items, correct = 0)$rho)
)
write_json(found, "tests/reference/lavaan/pairwise.json", auto_unbox = TRUE, digits = 6)
