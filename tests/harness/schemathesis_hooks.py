"""Excuses the refusals that no JSON Schema can foresee. Schemathesis loads this file."""

import schemathesis
from schemathesis.openapi.checks import RejectedPositiveData

_UNFORESEEABLE = (
    "is in the future",  # The bound moves with the clock.
    "limits.activity_kinds",  # It depends on the kinds that were sent before.
    "a known dispute reason",  # Reasons are matched by their words, in any spelling.
    "limits.text_bytes",  # A schema counts characters, and the limit is on bytes.
    "a duration is at most",  # The bound is on the product of a number and its unit.
    "did you mean",  # A new list may not be named nearly as another is.
)


@schemathesis.hook
def filter_failure(context, failure, case, response):
    is_refusal = response.status_code in (400, 422) and isinstance(failure, RejectedPositiveData)
    return not (is_refusal and any(cause in response.text for cause in _UNFORESEEABLE))
