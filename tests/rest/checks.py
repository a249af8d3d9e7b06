"""A check of rota's own, for schemathesis."""

import schemathesis


@schemathesis.check
def names_the_field(_context, response, _case) -> None:
    if response.status_code == 400:
        error = response.json()["errors"][0]
        is_of_the_whole = "JSON" in error["description"] or "idempotency key" in error["description"]
        assert is_of_the_whole or error["source"] not in ("", "#"), f"the error names no field: {error}"
