# The models of researcher/worked-example.md on the pooled rows. In the folder of that page's four files:
#   Rscript reference.R > reference.csv
rows <- do.call(rbind, lapply(paste0(c("KY", "MN", "MS", "NY"), ".csv"), read.csv))
rows[] <- lapply(rows, function(column) if (is.character(column)) trimws(column) else column)
rows <- within(subset(rows, Age >= 18), {
  preterm <- match(Preg.ended...37.wk, c("No", "Yes")) - 1
  Education <- factor(Education, c("8-12 yrs", "LT 8 yrs", "MT 12 yrs"))
  severe <- BL.PD.avg >= 3
})

# Harrell's restricted cubic spline.
rcs <- function(x, knots) {
  k <- length(knots)
  cube <- function(knot) pmax(x - knot, 0)^3
  bend <- function(knot) {
    tail <- cube(knots[k - 1]) * (knots[k] - knot) - cube(knots[k]) * (knots[k - 1] - knot)
    (cube(knot) - tail / (knots[k] - knots[k - 1])) / (knots[k] - knots[1])^2
  }
  cbind(x, sapply(knots[1:(k - 2)], bend))
}

logistic <- function(formula) glm(formula, binomial, rows)
fits <- list(
  preterm = logistic(preterm ~ Group + Age + Black + Education + Hypertension),
  weight = lm(
    Birthweight ~ Group + rcs(Age, c(19, 23, 28, 36)) + Black,
    subset(rows, Birth.outcome == "Live birth" & Hypertension == "N")
  ),
  gums = lm(V5.PD.avg - BL.PD.avg ~ Group * severe + Age, rows),
  subgroups = lm(V5.PD.avg - BL.PD.avg ~ severe + Age + severe:Group, rows)
)
for (name in c("Group", "Age", "Black", "Education", "Hypertension")) {
  fits[[paste("crude", name)]] <- logistic(reformulate(name, "preterm"))
}

tidy <- function(name) {
  fit <- fits[[name]]
  data.frame(
    model = name, n = nobs(fit), term = names(coef(fit)), estimate = signif(coef(fit), 8),
    std_error = signif(sqrt(diag(vcov(fit))), 8), robust_error = signif(sqrt(diag(sandwich::vcovHC(fit, "HC0"))), 8)
  )
}
write.csv(do.call(rbind, lapply(names(fits), tidy)), row.names = FALSE)
