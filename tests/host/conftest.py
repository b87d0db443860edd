import platform
import sys

# Whole programs take Linux on x86-64.
collect_ignore_glob = [] if (sys.platform, platform.machine()) == ("linux", "x86_64") else ["*"]
