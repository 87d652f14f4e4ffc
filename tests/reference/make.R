# Computes the reference files with R. Each file records the call that produced it.
#
#   Rscript tests/reference/make.R [--write] [PATTERN]
#
# Run it from the repository root. For each file whose name matches PATTERN, it prints the largest
# difference from R's current result, and fails above TOLERANCE. --write updates only the results.
# On Debian: apt-get install r-cran-{psych,gparotation,mclust,kernlab,cluster,mass,vegan,factominer,fpc,jsonlite}
#
# Files on bfi, cep45 and adult need those tables in ../shared/data, and are skipped without them.
# rot_cep45_4_variants takes minutes. clusterboot needs the project's `python` on the PATH.
# palettes.json is not computed by R. It records its scikit-learn and pngquant calls.

suppressPackageStartupMessages({library(psych); library(mclust); library(cluster); library(jsonlite)})
options(mc.cores = 1)  # Otherwise fa.parallel forks, and set.seed does not apply to the child processes.

TOLERANCE <- 1e-6  # Relative, or absolute for magnitudes below 1.
path <- function(case) file.path("tests/reference", paste0(case, ".json"))
cases <- list()
add <- function(case, result) {
  call <- substitute(result)
  scope <- list2env(as.list(parent.frame()))  # Capture the current values of loop variables.
  cases[[case]] <<- function() eval(call, scope)
}

# Datasets

shared <- function(name) {
  file <- file.path("../shared/data", paste0(name, ".csv"))
  if (!file.exists(file)) stop(errorCondition(paste(file, "is absent"), class = "absent"))
  read.csv(file, check.names = FALSE)
}
cep45 <- function() {
  table <- shared("cep45")
  table[complete.cases(table) & apply(table[2:15] < 8, 1, all), ]
}
survey <- function(name) if (name == "bfi") na.omit(shared("bfi")[2:26]) else cep45()[2:15]
birds <- read.csv("examples/penguins.csv")
birds <- birds[complete.cases(birds[3:6]), ]
penguins <- as.matrix(birds[3:6])
few_penguins <- scale(penguins[seq(1, nrow(penguins), 6), ])
about <- function(X) list(variables = colnames(X), n = nrow(X))

# Factor analysis

factors <- function(X, count, fm, rotate, ...) {
  warnings <- character()
  f <- withCallingHandlers(
    fa(X, nfactors = count, fm = fm, rotate = rotate, scores = "regression", ...),
    warning = function(w) warnings <<- c(warnings, conditionMessage(w))
  )
  c(about(X), list(
    factors = colnames(f$loadings), loadings = f$loadings, structure = f$Structure, Phi = f$Phi,
    communalities = f$communality, uniquenesses = f$uniquenesses,
    variance_table = lapply(asplit(f$Vaccounted, 1), as.vector),
    chi2 = f$STATISTIC, df = f$dof, p = f$PVAL, chi2_empirical = f$chi, objective = f$objective,
    RMSEA = f$RMSEA[1], RMSEA_90 = f$RMSEA[2:3], TLI = f$TLI, BIC = f$BIC, RMSR = f$rms,
    score_weights = f$weights, scores_first5 = f$scores[1:5, ], warnings = I(warnings)
  ))
}
rotations <- function(X, count) {
  L <- unclass(fa(X, count, rotate = "none")$loadings)
  oblique <- GPArotation::oblimin(L, normalize = TRUE, eps = 1e-8, maxit = 1e5)
  list(
    unrotated = L, varimax_converged = stats::varimax(L, eps = 1e-14)$loadings,
    stats_promax = stats::promax(L)$loadings,
    oblimin_kaiser = oblique$loadings, oblimin_kaiser_Phi = oblique$Phi
  )
}
for (model in list(list("bfi", 5), list("cep45", 3), list("cep45", 4))) {
  name <- model[[1]]
  count <- model[[2]]
  for (fm in c("minres", "ml", "pa")) for (rotate in c("none", "varimax", "promax", "oblimin")) {
    add(paste("fa", name, count, fm, rotate, sep = "_"), factors(survey(name), count, fm, rotate))
  }
  add(
    paste("fa", name, count, "paconverged_none", sep = "_"),
    factors(survey(name), count, "pa", "none", min.err = 1e-12, max.iter = 100000)
  )
  add(paste("rot", name, count, "variants", sep = "_"), rotations(survey(name), count))
}

REVERSED <- c("A1", "C4", "C5", "E1", "E2", "O2", "O5")
adequacy <- function(X, scales) {
  kmo <- KMO(X)
  bartlett <- cortest.bartlett(cor(X), n = nrow(X))
  parallel <- lapply(1:5, function(seed) {
    set.seed(seed)
    fa.parallel(X, n.iter = 20, plot = FALSE)
  })
  reliability <- function(items) {
    reversed <- intersect(items, REVERSED)
    total <- psych::alpha(X[items], keys = ifelse(items %in% reversed, -1, 1))$total
    list(items = items, reversed = I(reversed), raw = total$raw_alpha, std = total$std.alpha)
  }
  c(about(X), list(
    kmo = kmo$MSA, kmo_items = kmo$MSAi, bartlett_chi2 = bartlett$chisq,
    bartlett_df = bartlett$df, bartlett_p = bartlett$p.value, eigenvalues = eigen(cor(X))$values,
    parallel_nfact_by_seed = sapply(parallel, `[[`, "nfact"),
    parallel_ncomp_by_seed = sapply(parallel, `[[`, "ncomp"), alpha = lapply(scales, reliability)
  ))
}
big_five <- sapply(c("A", "C", "E", "N", "O"), paste0, 1:5, simplify = FALSE)
add("adequacy_bfi", adequacy(survey("bfi"), big_five))
add("adequacy_cep45", adequacy(survey("cep45"), list(all = names(survey("cep45")))))
for (name in c("bfi", "cep45")) {
  add(paste0("cov_", name), c(about(survey(name)), list(covariance = cov(survey(name)))))
}
add("fa_bfi_5_more", {
  X <- survey("bfi")
  solution <- function(...) with(fa(X, 5, ...), list(loadings = loadings, score_weights = weights))
  oblique <- function(...) append(solution(...), list(Phi = fa(X, 5, ...)$Phi), after = 1)
  keyed <- X
  keyed[REVERSED] <- 7 - X[REVERSED]
  list(
    quartimax = oblique(rotate = "quartimax"), geomin = oblique(rotate = "geominQ"),
    bartlett = oblique(rotate = "oblimin", scores = "Bartlett"),
    omega = lapply(big_five[c("C", "N")], function(j) omega(keyed[j], 1, plot = FALSE)$omega.tot)
  )
})
add("fa_cep45_3_weighted", {
  R <- cov.wt(survey("cep45"), cep45()$pond, cor = TRUE)$cor
  f <- fa(R, 3, n.obs = nrow(cep45()), rotate = "varimax")
  list(loadings = f$loadings, chi2 = f$STATISTIC, kmo = KMO(cov2cor(R))$MSA)
})
add("polychoric_cep45", polychoric(survey("cep45"))[c("rho", "tau")])
add("fa_likert_2_polychoric", {
  # The simulated item responses are stored in the reference file.
  X <- sapply(strsplit(fromJSON(path("fa_likert_2_polychoric"))$items, ""), as.numeric)
  colnames(X) <- paste0("item", seq_len(ncol(X)))
  f <- fa(X, 2, cor = "poly", correct = 0, rotate = "oblimin")
  list(rho = f$r, loadings = f$loadings, chi2 = f$STATISTIC, scores_first5 = f$scores[1:5, ])
})
likelihood <- function(X, f) {
  c(about(X), list(correlation = cor(X), loadings = f$loadings, chi2 = f$STATISTIC))
}
add("fa_mtcars_4_ml_heywood", {
  f <- fa(cor(mtcars), 4, n.obs = 32, fm = "ml", rotate = "varimax")
  c(likelihood(mtcars, f), list(at_floor = names(which(f$uniquenesses < 0.0051))))
})
add("fa_pima_3_ml", {
  X <- MASS::Pima.te[, 1:7]
  likelihood(X, fa(X, 3, fm = "ml", rotate = "varimax"))
})

# PCA and kernel PCA

components <- function(X, scaled) {
  p <- prcomp(X, scale. = scaled)
  c(about(X), list(
    sdev = p$sdev, variance = p$sdev^2, proportion = p$sdev^2 / sum(p$sdev^2),
    rotation = p$rotation, scores_first5 = p$x[1:5, ]
  ))
}
add("pca_iris_unscaled", components(iris[1:4], FALSE))
add("pca_adult_scaled", components(Filter(is.numeric, shared("adult")), TRUE))
add("pca_penguins_factominer", {
  weights <- list(plain = NULL, weighted = rep_len(1:4, nrow(penguins)))
  lapply(weights, function(w) {
    p <- FactoMineR::PCA(penguins, ncp = 4, graph = FALSE, row.w = w)
    list(
      proportion = p$eig[, 2] / 100, cumulative = p$eig[, 3] / 100, loadings = p$var$cor,
      contributions = p$var$contrib, scores_first5 = p$ind$coord[1:5, ]
    )
  })
})
kernel_components <- function(X, kernel) {
  k <- kernlab::kpca(as.matrix(X), kernel = kernel, features = 3)
  list(eigenvalues = kernlab::eig(k), scores_first5 = kernlab::rotated(k)[1:5, ])
}
add("kpca_iris_rbf", kernel_components(iris[1:4], kernlab::rbfdot(0.2)))
add("kpca_penguins", {
  S <- scale(penguins) * sqrt(nrow(penguins) / (nrow(penguins) - 1))
  kernels <- list(
    rbf = kernlab::rbfdot(0.25), poly = kernlab::polydot(3, 0.25, 1),
    sigmoid = kernlab::tanhdot(0.25, 1), linear = kernlab::vanilladot()
  )
  lapply(kernels, function(kernel) kernel_components(S, kernel))
})

# Hierarchical clustering

add("hclust", {
  distances <- list(eurodist = eurodist, penguins = dist(scale(penguins)))
  lapply(distances, function(d) {
    lapply(list(ward = "ward.D2", average = "average", complete = "complete"), function(method) {
      tree <- hclust(d, method)
      list(heights = tree$height, labels = unname(cutree(tree, 4)))
    })
  })
})

# Multidimensional scaling

add("cmdscale_eurodist", {
  map <- cmdscale(eurodist, k = 2, eig = TRUE)
  list(
    labels = labels(eurodist), points = map$points, eigenvalues = map$eig, GOF = map$GOF,
    n_negative = sum(map$eig < -1e-6),
    stress1 = sqrt(sum((dist(map$points) - eurodist)^2) / sum(eurodist^2))
  )
})
add("cmdscale_penguins", {
  x <- few_penguins
  distances <- list(
    euclidean = dist(x), manhattan = dist(x, "manhattan"),
    cosine = as.dist(1 - tcrossprod(x / sqrt(rowSums(x^2)))), correlation = as.dist(1 - cor(t(x))),
    hamming = dist(x > 0, "manhattan") / 4, jaccard = dist(x > 0, "binary")
  )
  list(metrics = lapply(distances, function(d) {
    map <- cmdscale(d, k = 2, eig = TRUE)
    list(points = map$points[1:5, ], eigenvalues = map$eig[1:3], GOF = map$GOF)
  }))
})
add("nmds_stress", {
  x <- few_penguins
  all <- list(eurodist = eurodist, penguins = dist(x), tied = dist(round(1.5 * x), "manhattan"))
  monotone <- function(d, weak) {
    vegan::monoMDS(
      d, cmdscale(d, 2), k = 2, weakties = weak,
      maxit = 2000, smin = 1e-9, sfgrmin = 1e-10, sratmax = 1 - 1e-10
    )$stress
  }
  list(
    primary = lapply(all, monotone, TRUE), secondary = lapply(all, monotone, FALSE),
    isoMDS = lapply(all[1:2], function(d) MASS::isoMDS(d, maxit = 1000, tol = 1e-9)$stress / 100)
  )
})

# Clustering

best_kmeans <- function(X, k) {
  set.seed(1)
  kmeans(X, centers = k, nstart = 100, iter.max = 100)
}
widths <- function(X, fit) summary(silhouette(fit$cluster, dist(X)))
partition <- function(X) {
  fit <- best_kmeans(X, 3)
  c(about(X), list(
    inertia = fit$tot.withinss, totss = fit$totss, sizes = fit$size, centers = fit$centers,
    labels = fit$cluster, silhouette = widths(X, fit)$avg.width,
    inertia_k1_to_8 = sapply(1:8, function(k) best_kmeans(X, k)$tot.withinss)
  ))
}
add("kmeans_iris_cols13_k3", partition(iris[c(1, 3)]))
add("kmeans_penguins_scaled_k3", partition(scale(penguins)))
add("silhouette_penguins_scaled_k3", {
  fit <- best_kmeans(scale(penguins), 3)
  found <- widths(scale(penguins), fit)
  list(sizes = fit$size, silhouette = found$avg.width, silhouette_per_cluster = found$clus.avg.widths)
})
bootstrap_stability <- function(name, cluster_counts) {
  csv <- system2("python", c("-m", "tests.reference.stability_tables", name), stdout = TRUE)
  X <- as.matrix(read.csv(text = csv, header = FALSE))
  lapply(setNames(nm = cluster_counts), function(k) {
    fpc::clusterboot(
      X, B = 100, clustermethod = fpc::kmeansCBI, krange = k, runs = 10, seed = 1, count = FALSE
    )$bootmean
  })
}
# blobs omits its true k of 12: ten random starts often miss its clusters, so R's stability is 0.83.
CLUSTER_COUNTS <- list(
  wine = c(3, 5, 9), noise = c(2, 4), iris = c(3, 6), blobs = 16, long_blobs = c(4, 7),
  penguins = c(3, 8), faithful = c(2, 6), cancer = c(2, 7), diabetes = c(4, 12), digits = c(10, 15),
  uniform = c(5, 20), wide_noise = 3, weighted_wine = c(3, 9), weighted_penguins = c(3, 7)
)
add("clusterboot", list(stability = Map(bootstrap_stability, names(CLUSTER_COUNTS), CLUSTER_COUNTS)))
mixture <- function(X, species = NULL, ...) {
  m <- Mclust(X, ..., verbose = FALSE)
  list(
    model = m$modelName, G = m$G, loglik = m$loglik, bic = m$bic, df = m$df,
    weights = m$parameters$pro, means = t(m$parameters$mean),
    covariances = aperm(m$parameters$variance$sigma, c(3, 1, 2)),
    labels = m$classification, probabilities_first5 = m$z[1:5, ],
    errors_vs_species = if (length(species)) length(classError(m$classification, species)$misclassified),
    ari = if (length(species)) adjustedRandIndex(m$classification, species)
  )
}
add("mclust_faithful_auto", mixture(faithful))
add("mclust_faithful_G2_VVV", mixture(faithful, G = 2, modelNames = "VVV"))
add("mclust_penguins_auto", mixture(scale(penguins), birds$species))
add("mclust_penguins_G3", mixture(scale(penguins), birds$species, G = 3))
add("mclust_penguins_G3_VVV", mixture(scale(penguins), birds$species, G = 3, modelNames = "VVV"))
add("mclust_faithful_G2_types", {
  list(models = sapply(c("VVV", "EEE", "VVI", "VII"), simplify = FALSE, function(model) {
    m <- Mclust(faithful, G = 2, modelNames = model, control = emControl(tol = 1e-12), verbose = FALSE)
    order <- order(-m$parameters$pro)
    list(
      loglik = m$loglik, df = m$df, bic = m$bic, icl = m$icl,
      weights = m$parameters$pro[order], means = t(m$parameters$mean)[order, ]
    )
  }))
})

# Comparison and output

as_json <- function(x) {
  bare <- rapply(x, function(v) if (inherits(v, "AsIs")) v else unname(unclass(v)), how = "replace")
  toJSON(bare, auto_unbox = TRUE, digits = NA, null = "null")
}
difference <- function(now, then) {
  if (is.list(now)) {
    if (length(now) != length(then) || !identical(names(now), names(then))) return(Inf)
    return(max(0, unlist(Map(difference, now, then))))
  }
  if (is.numeric(now) && is.numeric(then)) return(abs(now - then) / max(1, abs(then)))
  if (identical(now, then)) 0 else Inf
}

arguments <- commandArgs(trailingOnly = TRUE)
pattern <- c(setdiff(arguments, "--write"), "")[1]
failed <- FALSE
for (case in grep(pattern, names(cases), value = TRUE)) {
  set.seed(1)
  capture.output(result <- tryCatch(
    suppressMessages(suppressWarnings(cases[[case]]())),
    absent = conditionMessage
  ))
  if (is.character(result)) {
    cat(sprintf("%-32s skipped: %s\n", case, result))
    next
  }
  now <- parse_json(as_json(result))
  stored <- read_json(path(case))
  gaps <- unlist(Map(difference, now, stored[names(now)]))
  differing <- names(which(gaps > TOLERANCE))
  cat(sprintf("%-32s %.0e %s\n", case, max(gaps), paste(differing, collapse = " ")))
  if ("--write" %in% arguments) {
    stored[names(now)] <- now
    stored$r_version <- R.version.string
    for (name in names(stored$packages)) stored$packages[[name]] <- format(packageVersion(name))
    write_json(stored, path(case), auto_unbox = TRUE, digits = NA, null = "null")
  } else if (length(differing)) failed <- TRUE
}
quit(status = failed)
