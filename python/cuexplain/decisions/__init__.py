"""From an explanation to what people decide with: reasons, gaps between groups, comparisons."""
