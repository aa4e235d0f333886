# Usage: Rscript msm.R CAV_CSV CASE. Prints the seconds for one fit with intervals, and -2 log L.
suppressMessages(library(msm))
arguments <- commandArgs(trailingOnly = TRUE)
cav <- read.csv(arguments[1])
start <- rbind(c(0, 0.13, 0, 0.04), c(0.23, 0, 0.33, 0.06), c(0, 0.14, 0, 0.3), 0)
onward <- rbind(c(0, 0.09, 0, 0.04), c(0, 0, 0.25, 0.05), c(0, 0, 0, 0.3), 0)
errors <- rbind(c(0, 0.03, 0, 0), c(0.18, 0, 0.06, 0), c(0, 0.11, 0, 0), 0)
control <- list(fnscale = 4000, maxit = 10000)
seconds <- system.time(fit <- switch(arguments[2],
  cav = msm(state ~ years, PTNUM, cav, qmatrix = start, deathexact = 4, control = control),
  cav_covariates = msm(state ~ years, PTNUM, cav, qmatrix = start, deathexact = 4,
                       covariates = ~ sex + dage, control = control),
  cav_misclassification = msm(state ~ years, PTNUM, cav, qmatrix = onward, deathexact = 4,
                              ematrix = errors, obstrue = firstobs, control = control)
))[["elapsed"]]
cat(seconds, fit$minus2loglik, "\n")
