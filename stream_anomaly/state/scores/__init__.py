"""Two weeks of every series' points and verdicts, for the console's charts. Detection never reads them."""
