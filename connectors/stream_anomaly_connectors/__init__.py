"""Sources and sinks. Of the core they know only its data types."""
