"""Make a dead letter safe to send and store."""

from msgspec.structs import replace

from runmeter_schemas.events import DeadLetter
from runmeter_schemas.limits import MAX_ID_BYTES, MAX_MESSAGE_BYTES
from runmeter_schemas.masking import mask, mask_bytes

_REASON_LENGTH = 2000
_EXCERPT_BYTES = 200
_MASKED_BEYOND = 4096  # past the cut, as half a secret would not be recognised


def sanitize_dead_letter(letter: DeadLetter) -> DeadLetter:
    """Masked, valid text, and no larger than a message. A part that cannot be masked is withheld."""
    try:
        payload = mask_bytes(letter.payload[: MAX_MESSAGE_BYTES + _MASKED_BEYOND])[:MAX_MESSAGE_BYTES]
    except Exception as error:
        payload = _withheld(error).encode()
    return replace(
        letter,
        origin=_fitted(letter.origin, _REASON_LENGTH),
        reason=_fitted(letter.reason, _REASON_LENGTH),
        payload=payload,
        source=_fitted(letter.source, MAX_ID_BYTES),
        code=letter.code and _cut(letter.code, MAX_ID_BYTES),
        arrival_key=letter.arrival_key and _cut(letter.arrival_key, _REASON_LENGTH),
    )


def excerpt(letter: DeadLetter) -> DeadLetter:
    """What is sent in place of a dead letter that is itself refused."""
    reason = f"{letter.reason[:_EXCERPT_BYTES]}; only the start of its {len(letter.payload):,} bytes fitted"
    return replace(
        letter, origin=letter.origin[:_EXCERPT_BYTES], reason=reason, payload=letter.payload[:_EXCERPT_BYTES]
    )


def _fitted(text: str, length: int) -> str:
    try:
        return _cut(mask(text[: length + _MASKED_BEYOND]), length)
    except Exception as error:
        return _withheld(error)


def _cut(text: str, length: int) -> str:
    return text.encode(errors="backslashreplace").decode()[:length]


def _withheld(error: Exception) -> str:
    return f"withheld, since masking it raised {type(error).__name__}"
