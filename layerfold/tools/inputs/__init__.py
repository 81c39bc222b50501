"""The files that the command feeds to a model: arrays, tables, images, sounds and labels."""
