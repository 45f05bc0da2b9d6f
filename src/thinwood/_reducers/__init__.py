"""Making an ensemble smaller inside its trees: choosing splits, and refitting leaves."""
