"""The manual's examples run as they are printed, and its links lead somewhere."""

import re
import sys

import pytest

from processes import BUILD, JAR, ROOT, run
from serving import Server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# What the examples take for granted.
GIVEN = """
import treadle
model = network = treadle.nn.Sequential(treadle.nn.Linear(4, 4))
optimizer = treadle.optim.Adam(model.parameters())
x = a = b = w = mask = example = images = treadle.rand(4, 4)
dataset, loss, step = treadle.utils.data.TensorDataset(x), x.sum(), 0
f = lambda x, pair=None, named=None: x + 1
train_step = lambda: model(x).sum().item()
"""
GIVEN_ON_PAGE = {
    "file-formats": "import argparse",
    "onnx": """
class Masked(treadle.nn.Embedding):
    def forward(self, ids, mask):
        return super().forward(ids) * mask[..., None]
model, ids = Masked(9, 4), treadle.randint(9, (4, 4))
""",
    "libraries": """
class AutoModelForCausalLM:
    from_pretrained = lambda name: treadle.nn.Sequential(treadle.nn.Linear(32, 32))
name = ""
""",
}
GIVEN_IN_CPP = """
nn::Linear model(4, 4);
const Tensor images = rand({4, 4}), example = images, labels = argmax(images, 1), weights = model.weight;
const Tensor loss = sum(images), total = sum(images), pixels = rand({3, 4, 4});
[[maybe_unused]] const int64_t step = 0;
[[maybe_unused]] const auto train_step = [&] { sum(model(images)).backward(); };
"""
SAVE_FILES = """
import treadle
model = treadle.nn.Linear(4, 4)
treadle.jit.trace(model, treadle.rand(4, 4)).save("lenet.pt")
treadle.save({"model": model.state_dict(), "epoch": 3}, "run.pt")
treadle.jit.trace(lambda x: 2 * x, treadle.rand(2)).save("model.treadle")
"""


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def all_examples(language):
    return [example for page in PAGES for example in examples(page, language)]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page, "python")], ids=lambda page: page.stem)
def test_python(page):
    source = "\n".join([GIVEN, GIVEN_ON_PAGE.get(page.stem, ""), *examples(page, "python")])
    if page.stem == "remote":
        with Server() as server:
            run(sys.executable, "-c", source.replace("grpc://127.0.0.1:8470", server.address))
    else:
        run(sys.executable, "-c", source, environment={"PJRT_DEVICE": "CPU"} if page.stem == "xla" else {})


def build_and_run(compiler, path, source):
    path.write_text(source)
    run(*compiler, "-I", ROOT / "include", path, "-L", BUILD / "lib", "-ltreadle", "-o", "example")
    run(sys.executable, "-c", SAVE_FILES)
    return run("./example", environment={"LD_LIBRARY_PATH": BUILD / "lib"}).stdout


@pytest.mark.unsanitized
def test_cpp(tmp_path):
    bodies = "".join(f"{{{GIVEN_IN_CPP}{{\n{example}}}}}" for example in all_examples("cpp"))
    # This header has those that the examples include, so they add nothing inside a function.
    source = f"#include <iostream>\n#include <treadle/treadle.hpp>\nusing namespace treadle;\nint main() {{{bodies}}}"
    assert "Kernels" in build_and_run(["c++", "-std=c++20"], tmp_path / "example.cpp", source)


@pytest.mark.unsanitized
def test_c(tmp_path):
    first, second = all_examples("c")
    source = f"""
#include <stdio.h>
#include <treadle/treadle.h>
int main(void) {{
  {first}
  treadle_tensor *scores, *indices;
  size_t count;
  int64_t best[5];
  treadle_tensor_create((float[]){{0, 1, 9, 3, 4}}, 20, TREADLE_FLOAT32, (int64_t[]){{1, 5}}, 2, &scores);
  {second}
  treadle_tensor_read(indices, TREADLE_INT64, best, sizeof best);
  printf("%g %d", y[1], (int)best[0]);
}}"""
    assert build_and_run(["cc", "-std=c99"], tmp_path / "example.c", source) == "200 2"


def test_java(tmp_path):
    (tmp_path / "Example.java").write_text(f"""
import java.util.*;
import org.treadle.*;
class Example {{
  public static void main(String[] arguments) {{
    Tensor scores = Tensor.fromBlob(new float[5], new long[] {{1, 5}});
    {"".join(all_examples("java"))}
  }}
}}""")
    run(sys.executable, "-c", SAVE_FILES)
    assert run("java", "-cp", JAR, "Example.java").stdout == "[20.0, 200.0] on cpu\n"


def test_links():
    pages = [*PAGES, *ROOT.glob("C*.md"), *ROOT.glob("src/backends/*/*.md"), *ROOT.glob("tests/*/*.md")]
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings], (page, anchor)
