"""What watches a launch, and never changes its result: trace, profile, report, sanitizer, filter and `why`."""
