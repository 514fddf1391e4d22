"""Plots as parts of a page, which is written with or without Matplotlib."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

from prspec.compiler.explain.html import paragraph
from prspec.errors import PrspecError
from prspec.extras import MissingExtraError, import_extra
from prspec.language import Spec, WeightedSpec
from prspec.language.model import Value
from prspec.language.primal import with_weights
from prspec.wording import assignments


def why_no_plots() -> str:
    """Empty if plots can be drawn."""
    try:
        import_extra("matplotlib", extra="plot", purpose="Drawing the page's plots")
    except MissingExtraError as error:
        return str(error)
    return ""


def figure(
    draw: Callable[..., Any], caption: str, size: tuple[float, float] = (8, 4.8), panels: int = 1
) -> str:
    """What `draw` puts on new axes. As an image, its text can do nothing to the page."""
    from matplotlib import style
    from matplotlib.figure import Figure

    # The page looks the same whatever the user's own settings, and on every run.
    with style.context(["default", {"svg.hashsalt": "prspec"}]):
        canvas = Figure(figsize=size, layout="constrained")
        try:
            draw(*canvas.subplots(1, panels, squeeze=False)[0])
        except PrspecError as error:  # one plot must not cost the whole report
            return paragraph(f"A plot is left out, because {error}.", "note")
        data = base64.b64encode(_svg(canvas)).decode()
    image = f'<img alt="{escape(caption)}" src="data:image/svg+xml;base64,{data}">'
    return f"<figure>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def _svg(canvas: Any) -> bytes:
    """Letters as outlines, unless Matplotlib's font lacks one: then the browser sets them."""
    from matplotlib import rc_context

    for letters in ("path", "none"):
        file = io.BytesIO()
        with warnings.catch_warnings(record=True) as heard, rc_context({"svg.fonttype": letters}):
            warnings.simplefilter("always")
            canvas.savefig(file, format="svg", metadata={"Date": None}, bbox_inches="tight")
        if not any("missing from" in str(warning.message) for warning in heard):
            break
    return file.getvalue()


def loss_shape(spec: Spec, constants: Mapping[str, Value]) -> str:
    spec = with_weights(spec)
    if not isinstance(spec, WeightedSpec):
        return ""
    if reason := why_no_plots():
        return paragraph(reason, "note")
    from prspec.plot import losses

    try:
        curves = losses.loss_curves(spec, constants)
    except PrspecError as error:
        return paragraph(f"The loss is not drawn, because {error}.", "note")

    def draw(*axes: Any) -> None:
        for derivative, ax in enumerate(axes):
            losses.draw(ax, curves, derivative)
            if derivative < 2 and ax.get_legend():
                ax.get_legend().remove()

    read = spec.needed_for("loss", given=["g"])
    values = assignments({n: v for n, v in spec.constants_with(constants).items() if n in read})
    caption = "One sample's loss, with its slope and curvature"
    caption += f", for {values}" if values else ""
    caption += f". Here {curves.held}." if curves.held else "."
    return figure(draw, caption, (8.4, 2.6), panels=3)
