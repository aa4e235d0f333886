# Usage: Rscript msm_latent.R DATA_DIRECTORY CASE.
# Prints the CPU seconds for one fit with intervals, from a start near the answer, and -2 log L.
suppressMessages(library(msm))
arguments <- commandArgs(trailingOnly = TRUE)
read_data <- function(name) read.csv(file.path(arguments[1], paste0(name, ".csv")))
set_scale <- function(scale) list(fnscale = scale, maxit = 10000)
death <- hmmIdent(999)
errors <- function(a, b, c, d) rbind(c(0, a, 0, 0), c(b, 0, c, 0), c(0, d, 0, 0), 0)
onward <- function(a, b, c, d, e) rbind(c(0, a, 0, b), c(0, 0, c, d), c(0, 0, 0, e), 0)

fit_markers <- function(formula, first, second, effect) {
  msm(formula, subject, read_data("markers"), qmatrix = rbind(c(0, 0.28, 0.05), c(0.17, 0, 0.16), 0),
      deathexact = 3, hmodel = list(first, second, death), initprobs = c(0.7, 0.3, 0),
      hcovariates = list(~winter, ~winter, NULL), hcovinits = list(effect, effect, NULL),
      hconstraint = list(winter = c(1, 1)), center = FALSE, control = set_scale(7000))
}

fit_two_outcomes <- function() {
  visits <- read_data("two_outcomes")
  visits$both <- cbind(visits$score, visits$count)
  create_state <- function(mean, sd, rate) {
    hmmMV(do.call(hmmNorm, list(mean, sd)), do.call(hmmPois, list(rate)))
  }
  # Death needs a distribution for each outcome. With only one, msm gives another likelihood.
  both_dead <- hmmMV(hmmIdent(999), hmmIdent(999))
  rates <- onward(0.22, 0.05, 0.28, 0.07, 0.27)
  rates[2, 1] <- 0.1
  msm(both ~ time, subject, visits, qmatrix = rates, deathexact = 4, initprobs = c(0.6, 0.3, 0.1, 0),
      hmodel = list(create_state(27.8, 1.6, 0.55), create_state(23.3, 2.4, 1.9),
                    create_state(15.5, 3.8, 5.2), both_dead), control = set_scale(10000))
}

fit_phases <- function(states, starts) {
  msm(state ~ months, ptnum, read_data("psor"), qmatrix = onward(0.16, 0, 0.17, 0, 0.25),
      phase.states = states, phase.inits = starts, control = set_scale(1000))
}

first_phases <- list(trans = 0.3, exit = matrix(c(0.16, 0.06), 1))
seconds <- system.time(fit <- suppressWarnings(switch(arguments[2],
  fev_normal = msm(fev ~ days, ptnum, read_data("fev"), deathexact = 3, center = FALSE,
                   qmatrix = rbind(c(0, 7e-4, 1e-4), c(0, 0, 9e-4), 0),
                   hmodel = list(hmmNorm(100, 16), hmmNorm(54, 18), death),
                   hcovariates = list(~acute, ~acute, NULL), hcovinits = list(-8, -8, NULL),
                   hconstraint = list(acute = c(1, 1)), control = set_scale(50000)),
  normal_and_poisson = fit_two_outcomes(),
  markers_poisson = fit_markers(count ~ time, hmmPois(1.4), hmmPois(6.3), effect = 0.25),
  markers_binomial = fit_markers(positives ~ time, hmmBinom(10, 0.22), hmmBinom(10, 0.58), effect = 0.4),
  markers_gamma = fit_markers(level ~ time, hmmGamma(4.3, 2.1), hmmGamma(8, 1.4), effect = -0.2),
  cav_misclassification_dage = msm(state ~ years, PTNUM, read_data("cav"), deathexact = 4,
                                   qmatrix = onward(0.09, 0.04, 0.25, 0.05, 0.3),
                                   ematrix = errors(0.03, 0.18, 0.06, 0.11), obstrue = firstobs,
                                   misccovariates = ~dage, center = FALSE, control = set_scale(4000)),
  screening_initial_covariates = msm(state ~ time, subject, read_data("screening"), deathexact = 4,
                                     qmatrix = onward(0.14, 0.035, 0.22, 0.06, 0.21),
                                     ematrix = errors(0.1, 0.13, 0.07, 0.14), center = FALSE,
                                     initprobs = c(0.62, 0.26, 0.12, 0), est.initprobs = TRUE,
                                     initcovariates = ~ smoker + age, method = "BFGS",
                                     control = set_scale(6000)),
  psor_two_phase = fit_phases(1, list(first_phases)),
  psor_two_phase_unbounded = fit_phases(1:2, list(first_phases, list(trans = 0.8, exit = matrix(c(0.5, 0.1), 1))))
)))[["user.self"]]
cat(seconds, fit$minus2loglik, "\n")
