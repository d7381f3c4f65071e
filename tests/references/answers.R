# R's answers for the cases in tests/support/r_cases.py, which writes the data and runs this.
suppressMessages({library(survival); library(MASS); library(lme4); library(sandwich)})
arguments <- commandArgs(TRUE)
for (file in list.files(arguments[1], full.names = TRUE)) {
  assign(sub(".csv", "", basename(file)), read.csv(file, stringsAsFactors = TRUE))
}
answers <- list()
keep <- function(name, fit, covariance = vcov(fit), estimates = coef(fit), only = TRUE, ...) {
  only <- names(estimates)[only & !grepl("site|piece", names(estimates))]
  answers[[name]] <<- list(estimates = estimates[only], errors = sqrt(diag(as.matrix(covariance))[only]), ...)
}

tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 50)
keep_cox <- function(name, fit) {
  # The test of proportional hazards, at each time that the study may take as typical.
  times <- c(220, 260, 300)
  tests <- if (name == "lung within") sapply(times, function(m) cox.zph(fit, function(t) t / (t + m))$table[, 1])
  keep(name, fit, likelihoods = fit$loglik, concordance = fit$concordance[["concordance"]], times = times, tests = c(tests, 0))
}
keep_cox("lung within", coxph(Surv(time, died) ~ age + sex + ecog + strata(site), lung, control = tight))
keep_cox("lung pooled", coxph(Surv(time, died) ~ age + sex + ecog, lung))
colon_model <- Surv(time, status) ~ rx + age + log(nodes + 1) + obstruct
keep_cox("colon within", coxph(update(colon_model, . ~ . + strata(site, surg)), colon, control = tight))
keep_cox("colon pooled", coxph(update(colon_model, . ~ . + strata(surg)), colon))
keep_cox("colon tied", coxph(update(colon_model, Surv(years, status) ~ . + strata(site)), colon, control = tight))
keep_cox("colon weighted", coxph(update(colon_model, . ~ . + strata(site)), colon, weights = weight, robust = TRUE, control = tight))
pbc_model <- Surv(time, died) ~ age + log(bili) + albumin + log(protime)
keep_cox("pbc within", coxph(update(pbc_model, . ~ . + strata(site)), pbc, control = tight))
keep_cox("pbc pooled", coxph(pbc_model, pbc))
keep_cox("pbc late entry", coxph(Surv(entry, exit, died) ~ log(bili) + albumin + strata(site), pbc, control = tight))
keep_cox("cgd within", coxph(Surv(tstart, tstop, status) ~ treat + age + strata(site), cgd, cluster = id, control = tight))

exactly <- glm.control(1e-13, 100)
split <- survSplit(Surv(time, died) ~ ., lung, cut = 1:7 * 100, episode = "piece")
fit <- glm(died ~ 0 + factor(piece) + age + sex + ecog + offset(log(time - tstart)), poisson, split, control = exactly)
keep("lung pieces", fit, log_hazards = coef(fit)[1:8])
split <- survSplit(Surv(tstart, tstop, status) ~ ., cgd, cut = c(150, 250), episode = "piece")
fit <- glm(status ~ 0 + factor(piece) + treat + age + offset(log(tstop - tstart)), poisson, split, control = exactly)
keep("cgd pieces", fit, vcovCL(fit, ~id, cadjust = FALSE))
curves <- summary(survfit(Surv(time, died) ~ sex, lung, conf.type = "log-log"), times = 1:7 * 100)
answers[["lung curves"]] <- list(
  survival = curves$surv, low = curves$lower, high = curves$upper, medians = curves$table[, "median"],
  log_rank = survdiff(Surv(time, died) ~ sex, lung)$chisq
)

seizures <- y ~ trt + lbase + lage + V4
fit <- glm.nb(seizures, epil, control = exactly)
keep("negbin", fit, theta = fit$theta, theta_error = fit$SE.theta, log_likelihood = logLik(fit), deviance = deviance(fit))
keep("negbin clustered", fit, vcovCL(fit, ~subject))
fit <- glm.nb(update(seizures, . ~ 0 + factor(site) + .), epil, control = exactly)
keep("negbin within", fit, theta = fit$theta)
fit <- glm(seizures, quasipoisson, epil, control = exactly)
keep("quasipoisson", fit, dispersion = summary(fit)$dispersion, p_values = coef(summary(fit))[, 4])
fit <- glm(bili ~ age + albumin + log(protime), Gamma("log"), pbc, control = glm.control(1e-15, 200))
keep("gamma", fit, dispersion = summary(fit)$dispersion)
grade <- differ ~ age + log(nodes + 1) + sex
precisely <- list(reltol = 1e-15, maxit = 1000)
fit <- polr(grade, colon, Hess = TRUE, control = c(precisely, list(ndeps = rep(1e-5, 5))))
keep("ordinal", fit, thresholds = fit$zeta, threshold_errors = sqrt(diag(vcov(fit)))[4:5], log_likelihood = logLik(fit))
keep("ordinal within", polr(update(grade, . ~ . + factor(site)), colon, Hess = TRUE, control = c(precisely, list(ndeps = rep(1e-5, 8)))))
fit <- glm(I(use == "L1") * 1 ~ age + urban, poisson, six_districts, control = exactly)
keep("risk ratios", fit, vcovHC(fit, "HC1"))

fit <- glm(seizures, poisson, epil, control = exactly)
keep("poisson clustered", fit, vcovCL(fit, ~subject))
fit <- glm(outcome ~ treat + age + baseline, binomial, respiratory, control = exactly)
keep("logistic clustered", fit, vcovCL(fit, ~patient))
fit <- lm(distance ~ age + Sex, orthodont)
keep("linear clustered", fit, vcovCL(fit, ~Subject))
fit <- glm(died ~ age + sex + ecog, binomial, lung, control = exactly)
keep("lung by site", fit, vcovCL(fit, ~site))
fit <- lm(age ~ rx + sex, colon, weights = weight)
keep("linear weighted", fit, vcovHC(fit, "HC1"))
fit <- glm(status ~ rx + age, quasibinomial, colon, weights = weight, control = exactly)
keep("logistic weighted", fit, vcovHC(fit, "HC1"))

keep_mixed <- function(name, fit) {
  spreads <- as.data.frame(VarCorr(fit))$sdcor
  keep(name, fit, estimates = fixef(fit), sd = spreads, log_likelihood = logLik(fit), effects = head(ranef(fit)[[1]][, 1], 3))
}
settled <- glmerControl("bobyqa", optCtrl = list(rhoend = 1e-10, maxfun = 1e5), tolPwrss = 1e-12)
mixed <- function(formula, data, family) suppressWarnings(glmer(formula, data, family, nAGQ = 15, control = settled))
keep_mixed("logistic mixed", mixed(use ~ age + I(age^2) + urban + livch + (1 | site), contraception, binomial))
keep_mixed("poisson mixed", mixed(update(seizures, . ~ . + (1 | subject)), epil, poisson))
keep_mixed("logistic by patient", mixed(outcome ~ treat + age + baseline + (1 | patient), respiratory, binomial))
settled <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12))
keep_mixed("linear mixed", lmer(normexam ~ standLRT + sex + (1 | site), exam, control = settled))
keep_mixed("linear by patient", lmer(distance ~ age + Sex + (1 | Subject), orthodont, control = settled))

common <- glm(disease ~ site + age + sex + thalach + exang + oldpeak, binomial, heart)
answers[["heart heterogeneity"]] <- sapply(c("exang", "oldpeak", "thalach"), simplify = FALSE, function(term) {
  anova(common, update(common, paste(". ~ . + site:", term)), test = "Rao")$Rao[2]
})

as_json <- function(answer) {
  numbers <- sapply(answer, function(values) paste(sprintf("%.12g", values), collapse = ", "))
  paste0("{", paste0("\n  \"", names(answer), "\": [", numbers, "]", collapse = ","), "\n }")
}
writeLines(c("{", paste0(" \"", names(answers), "\": ", sapply(answers, as_json), collapse = ",\n"), "}"), arguments[2])
