from pathlib import Path

Path("train.py").write_text("""
import sys
import paddle

assert sys.argv[1:] == ["--epochs", "3"]
paddle.nn.Linear(2, 1)(paddle.ones([1, 2])).sum().backward()
""")
