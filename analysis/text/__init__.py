"""Text analysis for detectors: error messages, admissions of failure, figures and tool names."""
