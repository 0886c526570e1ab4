"""`as_released`: the three places in which the code of ICQ's authors departs from their paper."""

from torch import Tensor


class Paper:
    mixer_bias = True  # b(s)

    def inside(self, exponents: Tensor, credit: Tensor) -> Tensor:
        """The paper has w_i inside the exponent of ρ_i."""
        return exponents * credit

    def outside(self, weights: Tensor, credit: Tensor) -> Tensor:
        return weights

    def baseline(self, taken: Tensor, weighted: Tensor) -> Tensor:
        """What a later δ subtracts: Q'_tot, which is `taken`."""
        return taken


class AuthorsCode(Paper):
    mixer_bias = False

    def inside(self, exponents: Tensor, credit: Tensor) -> Tensor:
        return exponents

    def outside(self, weights: Tensor, credit: Tensor) -> Tensor:
        """The code has w_i outside it, as a factor on the policy's loss."""
        return weights * credit

    def baseline(self, taken: Tensor, weighted: Tensor) -> Tensor:
        """ρ Q'_tot, which is `weighted`."""
        return weighted
