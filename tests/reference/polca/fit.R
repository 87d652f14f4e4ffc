# Simulates responses.csv, and writes poLCA's fits of it to results.json.
# Run from this directory: Rscript fit.R
suppressMessages({library(poLCA); library(jsonlite)})
set.seed(1)
n <- 600
classes <- sample(3, n, replace = TRUE, prob = c(0.5, 0.3, 0.2))
level_counts <- c(q1 = 2, q2 = 2, q3 = 3, q4 = 3, q5 = 4, q6 = 4, q7 = 5, q8 = 2)
codes <- as.data.frame(lapply(level_counts, function(count) {
  probabilities <- matrix(rgamma(3 * count, 0.7), 3)
  values <- sapply(classes, function(class) sample(count, 1, prob = probabilities[class, ]))
  replace(values, runif(n) < 0.15, NA)
}))
colors <- c("blue", "green", "orange", "red", "white")
write.csv(lapply(codes, function(values) colors[values]), "responses.csv",
          row.names = FALSE, na = "", quote = FALSE)

fits <- lapply(1:4, function(k) {
  fit <- poLCA(cbind(q1, q2, q3, q4, q5, q6, q7, q8) ~ 1, codes, nclass = k, na.rm = FALSE,
               nrep = 20, maxiter = 5000, verbose = FALSE, calc.se = FALSE)
  list(n_clusters = k, log_likelihood = fit$llik, bic = fit$bic, n_parameters = fit$npar,
       weights = I(fit$P), item_probabilities = lapply(fit$probs, function(p) unname(t(p))),
       first_posteriors = fit$posterior[1:20, , drop = FALSE])
})
write_json(list(poLCA = as.character(packageVersion("poLCA")), fits = fits), "results.json",
           auto_unbox = TRUE, digits = 6)
