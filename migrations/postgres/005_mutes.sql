-- A gateway's mutes, as JSON in UTF-8. Change them with `gwhealth mute` and `gwhealth unmute`.
ALTER TABLE gwhealth._gateways ADD COLUMN mutes bytea NOT NULL DEFAULT '';
