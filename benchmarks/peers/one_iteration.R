# Seconds for the least that R can do towards a fit: one_iteration.R FILE
suppressMessages({library(survival); library(lme4)})
rows <- read.csv(commandArgs(TRUE)[1])
terms <- paste0("x", 0:9, collapse = " + ")
x <- as.matrix(rows[paste0("x", 0:9)])
took <- function(work) {
  work <- substitute(work)
  median(replicate(3, system.time(suppressWarnings(eval(work)))[["elapsed"]]))
}
cox <- took(coxph.fit(x, Surv(rows$t, rows$y), NULL, NULL, NULL, coxph.control(iter.max = 1), NULL, "efron", NULL, resid = FALSE))
deviance <- glmer(paste("y ~", terms, "+ (1 | g)"), rows, binomial, nAGQ = 15, devFunOnly = TRUE, control = glmerControl(nAGQ0initStep = FALSE))
mixed <- took(deviance(c(0.7, 0, rep(0.2, 10))))
cat(cox, mixed)
