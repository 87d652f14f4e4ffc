# What lavaan gives for each case in cases.json, written to results.json.
#   Rscript tests/reference/lavaan/fit.R tests/reference/lavaan
# A case's table is relative to that folder. Needs Debian's r-cran-lavaan, r-cran-psych and
# r-cran-jsonlite, and ../shared/data/bfi.csv beside the checkout.
suppressMessages({library(lavaan); library(jsonlite)})
setwd(commandArgs(TRUE)[1])

indices <- function(fit, estimator = "ml") {
  all <- fitMeasures(fit)
  get <- function(name) unname(all[paste0(name, if (estimator != "ml") ".scaled")])
  list(chi2 = get("chisq"), df = get("df"), p_value = get("pvalue"), cfi = get("cfi"),
       tli = get("tli"), rmsea = get("rmsea"),
       rmsea_interval = c(get("rmsea.ci.lower"), get("rmsea.ci.upper")),
       srmr = unname(all["srmr"]), aic = unname(all["aic"]), bic = unname(all["bic"]))
}

invariance <- function(case, table, missing) {
  equal <- list(configural = "", metric = "loadings", scalar = c("loadings", "intercepts"))
  fits <- lapply(equal, function(equal)
    cfa(case$model, table, group = case$group, group.equal = equal, missing = missing))
  found <- lapply(fits, indices)
  found$p_value_differences <- lavTestLRT(fits[[1]], fits[[2]], fits[[3]])[2:3, "Pr(>Chisq)"]
  rows <- parameterEstimates(fits$scalar)
  rows <- rows[rows$op == "~1" & rows$lhs %in% lavNames(fits$scalar, "lv"), ]
  found$means <- data.frame(group = lavInspect(fits$scalar, "group.label")[rows$group],
                            factor = rows$lhs, mean = rows$est, se = rows$se)
  found
}

reliability <- function(case, table) lapply(case$keyed, function(keys) {
  found <- psych::alpha(table[names(keys)], keys = unlist(keys), warnings = FALSE)
  list(alpha = found$total$raw_alpha, item_total = found$item.stats$r.drop,
       if_deleted = found$alpha.drop$raw_alpha)
})

results <- function(case) {
  estimator <- if (is.null(case$estimator)) "ml" else case$estimator
  ordinal <- estimator == "wlsmv"
  missing <- if (is.null(case$missing)) "listwise" else if (ordinal) "pairwise" else "ml"
  if (!is.null(case$n_samples)) {
    matrix <- as.matrix(read.csv(case$table, row.names = 1))
    fit <- cfa(case$model, sample.cov = matrix, sample.nobs = case$n_samples)
  } else {
    table <- read.csv(case$table, na.strings = c("", "NA", "99"))
    if (missing == "listwise") table <- table[complete.cases(table[lavNames(lavaanify(case$model))]), ]
    fit <- cfa(case$model, table, estimator = estimator, ordered = if (ordinal) TRUE, missing = missing)
  }
  rows <- parameterEstimates(fit, standardized = TRUE)
  is_mean <- rows$op == "~1" & rows$se %in% 0
  rows <- rows[rows$op != "~*~" & !is_mean, c("lhs", "op", "rhs", "est", "se", "std.all")]
  stopifnot(lavInspect(fit, "converged"))
  found <- list(parameters = unname(rows), fit = indices(fit, estimator))
  if (found$fit$df > 0)
    found$modification_indices <- unname(head(modindices(fit, sort. = TRUE)[1:4], 8))
  if (is.null(case$n_samples))
    found$scores <- unname(head(unclass(lavPredict(fit, newdata = head(table, 300))), 20))
  if (!is.null(case$group)) found$invariance <- invariance(case, table, missing)
  if (!is.null(case$keyed)) found$reliability <- reliability(case, table)
  found
}

found <- lapply(read_json("cases.json"), function(case) suppressWarnings(results(case)))
lines <- sapply(found, function(one) toJSON(one, auto_unbox = TRUE, digits = 5, na = "null"))
writeLines(c("{", paste0('"', names(found), '": ', lines, collapse = ",\n"), "}"), "results.json")
