-- What a retry of a dead letter needs of its first arrival. Release 0.1.0 kept that only in the text of
-- `origin`, so the defaults read it from there.
ALTER TABLE refusals
    ADD COLUMN IF NOT EXISTS arrival_key String
        DEFAULT if(match(origin, ', offset [0-9]'), concat(origin, ', ', toString(toUnixTimestamp64Micro(received_at))), ''),
    ADD COLUMN IF NOT EXISTS position Int64 DEFAULT toInt64OrZero(extract(origin, ', (?:offset|item) ([0-9]+)'));
