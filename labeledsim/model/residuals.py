"""The mark on responses whose mean over trials has been removed."""

import xarray as xr

from labeledsim.model.roles import TRIAL, Roles

MARK = "residual_over"
"""An attribute, because those survive selection, arithmetic and saving."""


def is_residual(x: xr.DataArray) -> bool:
    return str(x.attrs.get(MARK)) == TRIAL


def check_not_averaged(x: xr.DataArray, side: str, roles: Roles) -> None:
    if roles.trial and is_residual(x):
        raise ValueError(
            f"{side} holds residuals, whose mean over {TRIAL!r} is only rounding error. Pass "
            f"dim={TRIAL!r} for a value at each stimulus, or dim={(*roles.dim, TRIAL)} to pool "
            f"them. If they are no longer residuals, delete {side}.attrs[{MARK!r}]."
        )
