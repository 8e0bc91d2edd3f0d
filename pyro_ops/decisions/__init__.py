"""An engineer's questions, answered from a predictor's draws alone, so that they serve every regression."""
