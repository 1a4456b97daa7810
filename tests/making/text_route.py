"""A trivial route: it makes a wheel of one module from a text file that the recipe pins."""

from packaging.version import Version

from jaxbuild.formats.artifacts import Artifact
from jaxbuild.formats.plan import PlannedWheel, Steps
from jaxbuild.making.repack import write_planned
from jaxbuild.making.route import Prerequisite, ReproducibleRoute
from jaxbuild.tools.wheels.provenance import labelled
from jaxbuild.tools.wheels.wheel import Wheel
from tests.helpers.wheels import make_wheel


class TextSteps(Steps):
    module: str


class TextRoute(ReproducibleRoute):
    steps_model = TextSteps
    ink = "found"

    def versions(self, recipe, name, python, fetcher):
        return [Version(pin.file.removesuffix(".txt")) for pin in recipe.wheels[name].files]

    def steps(self, outline, names):
        return TextSteps(module="__init__.py")

    def plan(self, wheel, steps, outline, fetcher):
        pins = {pin.file: pin for pin in outline.recipe.wheels[wheel.name].files}
        text = Artifact.pinned(pins[f"{wheel.version}.txt"])
        version = labelled(wheel.version, outline.revision, text.sha256)
        file = f"{wheel.name}-{version}-py3-none-any.whl"
        return PlannedWheel(wheel.name, version, file, "text", (text,), steps=steps)

    def prerequisites(self, steps, platform, source, cache):
        return [Prerequisite("ink", self.ink, f"for {steps.module}", "Refill it.")]

    def write(self, wheel, inputs, out, python, cache):
        files = {f"{wheel.name}/{wheel.steps.module}": inputs[0].read_bytes()}
        with Wheel(make_wheel(out.parent, wheel.name, wheel.version.public, files)) as plain:
            return write_planned(wheel, plain, {}, out)
