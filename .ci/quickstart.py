"""Run the quickstart's program as a new user would, with no test tools installed."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

page = (Path(__file__).parents[1] / "docs/quickstart.md").read_text("utf-8")
program, promised = re.findall(r"```python\n(.*?)```\s+It prints:\s+```text\n(.*?)```", page, re.DOTALL)[0]
with tempfile.TemporaryDirectory() as folder:
    printed = subprocess.check_output([sys.executable, "-X", "utf8", "-c", program], cwd=folder, encoding="utf-8")
if printed != promised:
    sys.exit(f"The quickstart printed:\n{printed}but its page says:\n{promised}")
print("The quickstart prints what its page says.")
