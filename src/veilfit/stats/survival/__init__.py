"""Time to event: the intervals of follow-up, the start of a Cox model, and curves."""
