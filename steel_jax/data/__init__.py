"""The records that users hold: model, state and options, with their validation and storage."""
