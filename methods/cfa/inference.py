"""Standard errors, fit indices and modification indices of a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from methods.cfa.discrepancy import ChiSquareCorrection, SampleStatistics
from methods.cfa.optimizer import Iterate, estimate_parameters, solve_positive_definite
from methods.cfa.ram import MatrixEntries
from methods.cfa.specification import Specification
from methods.numerics.arrays import Matrix, Vector, iter_chunks
from methods.psychometrics.fit_indices import compute_p_value, compute_rmsea_interval, compute_tli
from methods.psychometrics.syntax import INTERCEPT, Term
from schemas.methods.cfa import Estimation, Fit, ModificationIndex

MAX_MODIFICATION_INDICES = 20


@dataclass
class FittedModel:
    """A model with its estimates, from which the inferential statistics are computed."""

    model: Specification
    terms: list[Term]
    estimator: Estimation
    iterate: Iterate

    @classmethod
    def from_samples(
        cls,
        model: Specification,
        terms: list[Term],
        samples: Sequence[SampleStatistics],
        estimator: Estimation = "ml",
        equal_operators: tuple[str, ...] = (),
    ) -> "FittedModel":
        layout = model.build_layout(terms, len(samples), equal_operators)
        return cls(model, terms, estimator, estimate_parameters(model, layout, samples))

    @cached_property
    def has_means(self) -> bool:
        return any(term.op == INTERCEPT for term in self.terms)

    @cached_property
    def df(self) -> int:
        n_items = len(self.model.items)
        moments_per_item = self.has_means + (self.estimator != "wlsmv")
        n_moments = n_items * (n_items - 1) // 2 + moments_per_item * n_items
        return len(self.iterate.samples) * n_moments - self.iterate.layout.n_free

    @cached_property
    def _bread(self) -> Matrix | None:
        """The inverse expected information: the outer factor of the sandwich estimator."""
        return solve_positive_definite(
            self.iterate.compute_information(), np.eye(self.iterate.layout.n_free)
        )

    @cached_property
    def _sandwich(self) -> tuple[Matrix | None, ChiSquareCorrection]:
        """The robust covariance of the estimates, or None for "ml", and the χ² correction."""
        if self.estimator == "ml" or self._bread is None:
            return None, ChiSquareCorrection()
        layout = self.iterate.layout
        (discrepancy,), (implied,) = self.iterate.discrepancies, self.iterate.implied
        meat, correction = discrepancy.compute_sandwich_terms(
            implied.jacobian_factors, self._expand_to_entries(self._bread), self.df
        )
        return self._bread @ layout.sum_by_parameter([meat]) @ self._bread, correction

    def _expand_to_entries(self, matrix: Matrix, group: int = 0) -> Matrix:
        indices = self.iterate.layout.free_indices[group]
        return np.pad(matrix, (0, 1))[indices][:, indices]

    @cached_property
    def _covariance(self) -> Matrix | None:
        """FIML needs the observed information (Kenward and Molenberghs, 1998)."""
        if self.estimator != "ml":
            return self._sandwich[0]
        if any(sample.has_missing for sample in self.iterate.samples):
            return solve_positive_definite(
                self.iterate.compute_hessian(), np.eye(self.iterate.layout.n_free)
            )
        return self._bread

    def compute_covariance(self, group: int = 0) -> Matrix | None:
        """Return the estimates' covariance by entry, or None if the information is singular."""
        return (
            None if self._covariance is None else self._expand_to_entries(self._covariance, group)
        )

    @property
    def chi2(self) -> float:
        correction = self._sandwich[1]
        return max(0.0, self.iterate.statistic / correction.scale + correction.shift)

    def fit_baseline(self) -> "FittedModel":
        """Fit the independence model, in which all covariances are 0."""
        terms = self.model.build_baseline_terms(self.has_means, self.estimator == "wlsmv")
        return FittedModel.from_samples(self.model, terms, self.iterate.samples, self.estimator)

    def compute_fit_indices(self, baseline: "FittedModel") -> Fit:
        samples, chi2, df = self.iterate.samples, self.chi2, self.df
        n_samples, n_free = sum(sample.n_samples for sample in samples), self.iterate.layout.n_free
        group_size = n_samples / len(samples) - (self.estimator == "wlsmv")
        scale = self._sandwich[1].scale
        # Under mlm, lavaan scales the degrees of freedom of the interval, and not the statistic.
        interval_scale = scale if self.estimator == "mlm" else 1
        noncentrality = max(chi2 - df, 0)
        max_noncentrality = max(chi2 - df, baseline.chi2 - baseline.df)
        deviance = self.iterate.statistic - 2 * sum(sample.log_likelihood for sample in samples)
        return Fit(
            chi2=chi2,
            df=df,
            p_value=compute_p_value(chi2, df),
            cfi=1 - noncentrality / max_noncentrality if max_noncentrality > 0 else 1,
            tli=compute_tli(chi2, df, baseline.chi2, baseline.df),
            rmsea=(noncentrality / (df * group_size)) ** 0.5 if df else 0,
            rmsea_interval=compute_rmsea_interval(
                chi2 * interval_scale, df * interval_scale, group_size
            ),
            srmr=np.average(
                self._compute_group_srmr(), weights=[sample.n_samples for sample in samples]
            ),
            aic=to_finite_or_none(deviance + 2 * n_free),
            bic=to_finite_or_none(deviance + np.log(n_samples) * n_free),
            scaling_factor=None if self.estimator == "ml" else scale,
        )

    def _compute_group_srmr(self) -> Vector:
        """Return each group's standardised root mean square residual."""
        n_items, srmr = len(self.model.items), []
        for sample, implied in zip(self.iterate.samples, self.iterate.implied, strict=True):
            mean = sample.moments[-1, :-1]
            covariance = sample.moments[:-1, :-1] - np.outer(mean, mean)
            std = np.sqrt(covariance.diagonal())
            difference = covariance - implied.covariance[:n_items, :n_items]
            standardized = difference / np.outer(std, std)
            if self.estimator == "wlsmv":
                np.fill_diagonal(standardized, 0)
            residuals = standardized[np.triu_indices(n_items)]
            if self.has_means:
                residuals = np.append(residuals, (mean - implied.means[:n_items]) / std)
            srmr.append(np.sqrt(np.mean(residuals**2)))
        return np.array(srmr)

    def compute_modification_indices(self) -> list[ModificationIndex]:
        """Return the largest score test statistics of the fixed parameters (Sörbom, 1989)."""
        if self._bread is None or not self.df:
            return []
        entries = self.model.find_fixed_entries(self.iterate.layout)
        bread = self._expand_to_entries(self._bread)
        statistics = np.zeros(len(entries.row))
        for chunk in iter_chunks(len(statistics), len(bread), cells=2**18):
            chunk_entries = MatrixEntries(
                entries.row[chunk], entries.column[chunk], entries.is_path[chunk]
            )
            statistics[chunk] = self._compute_score_tests(chunk_entries, bread)
        if self.estimator == "wlsmv":  # As in lavaan.
            statistics *= 1 - 1 / self.iterate.samples[0].n_samples
        largest = [
            j for j in np.argsort(-statistics)[:MAX_MODIFICATION_INDICES] if statistics[j] >= 0
        ]
        return [
            ModificationIndex(lhs=term.lhs, op=term.op, rhs=term.rhs, mi=statistics[j])
            for j, term in zip(largest, self.model.iter_terms(entries, largest), strict=True)
        ]

    def _compute_score_tests(self, entries: MatrixEntries, bread: Matrix) -> Vector:
        """Return each entry's score statistic, or -1 if the entry would not be identified."""
        (discrepancy,), (implied,) = self.iterate.discrepancies, self.iterate.implied
        candidates = implied.compute_jacobian_factors(entries)
        information = discrepancy.compute_information_diagonal(candidates)
        cross_information = discrepancy.compute_information(implied.jacobian_factors, candidates)
        explained = (cross_information * (bread @ cross_information)).sum(axis=0)
        partial_information = information - explained
        scores = 2 * (candidates.u * (discrepancy.gradient @ candidates.v)).sum(axis=0)
        return np.divide(
            scores**2,
            partial_information,
            out=np.full(len(information), -1.0),
            where=partial_information > 1e-7 * information,
        )


def to_finite_or_none(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
