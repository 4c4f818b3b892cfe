"""The mark on responses whose mean over trials has been removed."""

from collections.abc import Sequence

import xarray as xr

from labeledsim.model.roles import TRIAL, Names, Roles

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


def pools_residuals(arrays: Sequence[xr.DataArray], dims: Names) -> bool:
    """Say whether the rows along ``dims`` hold the residuals of several stimuli."""
    marked = list(filter(is_residual, arrays))
    for x in marked:
        stacked = [dim for dim in dims if dim != TRIAL and dim in x.indexes]
        for dim in stacked:
            if TRIAL in x.indexes[dim].names and x.indexes[dim].nlevels > 1:
                raise ValueError(
                    f"{dim!r} stacks the trials of residuals with their stimuli, which hides that "
                    f"those of each stimulus sum to zero. Unstack it, and pass "
                    f"dim={tuple(x.indexes[dim].names)}."
                )
    return bool(marked) and TRIAL in dims and len(dims) > 1
