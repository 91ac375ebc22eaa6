"""Speed and memory, as ratios measured in one run or as instruction counts."""
