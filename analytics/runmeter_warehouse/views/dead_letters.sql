SELECT
    origin,
    reason,
    if(isValidUTF8(r.payload), r.payload, base64Encode(r.payload)) AS payload,
    if(isValidUTF8(r.payload), 'text', 'base64') AS encoding,
    source,
    received_at,
    id
FROM refusals AS r FINAL
