"""StudyDefinition, exact sums and fits. Pure: no files, keys or network."""
