"""The calls that a check derives from each sample, by changing one thing."""
