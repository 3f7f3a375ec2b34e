# The workloads of benchmarks/simdesign.py in SimDesign. Arguments: `study CORES` or `search SEED`.
suppressMessages(library(SimDesign))
arguments <- commandArgs(trailingOnly = TRUE)

if (arguments[1] == "study") {
  core_count <- as.integer(arguments[2])
  coef <- rep(c(1, 0), each = 5)
  design <- createDesign(
    rho = c(0, 0.2, 0.4, 0.6), snr = c(0.25, 0.5, 1, 2, 4, 8), n = c(100, 200, 500, 1000)
  )
  prepare <- function(condition, fixed_objects) {
    covariance <- condition$rho^abs(outer(1:10, 1:10, "-"))
    signal_variance <- drop(coef %*% covariance %*% coef)
    list(cholesky_factor = chol(covariance), sd = sqrt(signal_variance / condition$snr))
  }
  generate <- function(condition, fixed_objects) {
    X <- matrix(rnorm(condition$n * 10), ncol = 10) %*% fixed_objects$cholesky_factor
    list(X = X, y = X %*% coef + rnorm(condition$n, sd = fixed_objects$sd))
  }
  analyse <- function(condition, dat, fixed_objects) {
    inverse <- chol2inv(chol(crossprod(dat$X)))
    beta <- drop(inverse %*% crossprod(dat$X, dat$y))
    c(b = beta, se = sqrt(diag(inverse) * sum((dat$y - dat$X %*% beta)^2) / (condition$n - 10)))
  }
  summarise <- function(condition, results, fixed_objects) {
    errors <- sweep(as.matrix(results[, 1:10]), 2, coef)
    half_width <- qt(0.975, condition$n - 10) * as.matrix(results[, 11:20])
    coverage <- colMeans(abs(errors) < half_width)
    c(bias = colMeans(errors), rmse = sqrt(colMeans(errors^2)), coverage = coverage)
  }
  result <- runSimulation(
    design, 1000, generate, analyse, summarise, prepare = prepare,
    parallel = core_count > 1, ncores = core_count,
    save = FALSE, verbose = FALSE, progress = FALSE
  )
  stopifnot(nrow(result) == 96, abs(mean(result$coverage.b1) - 0.95) < 0.01)
} else {
  set.seed(as.integer(arguments[2]))
  generate <- function(condition, fixed_objects) rnorm(condition$n)
  analyse <- function(condition, dat, fixed_objects) {
    first <- seq_len(condition$n %/% 2)
    a <- dat[first] + 0.5
    b <- dat[-first]
    variance <- (sum((a - mean(a))^2) + sum((b - mean(b))^2)) / (condition$n - 2)
    t <- (mean(a) - mean(b)) / sqrt(variance * (1 / length(a) + 1 / length(b)))
    c(p = 2 * pt(-abs(t), condition$n - 2))
  }
  summarise <- function(condition, results, fixed_objects) c(power = mean(results < 0.05))
  result <- SimSolve(
    createDesign(n = NA), c(20, 2000), 0.8, generate, analyse, summarise,
    save = FALSE, verbose = FALSE
  )
  cat(result$n)
}
