"""Objects of other libraries that hold a handle or a pointer, and can be made again from what Python can see."""

from __future__ import annotations

import sys
from typing import Any

from ..anatomy import attributes
from ..blocks import StoredBlock
from ..instances import by_own_pickling, copy_directly, put_back
from ..process import imported
from ..recipe import LATE, Recipe, Transient, Unsavable, adapter, call_method, call_with
from ..settings import setting
from .files import block_from_file, file_from_block


@adapter("spacy.tokens.token.Token")
def _for_token(token: Any) -> Recipe:
    return Recipe(call_method, token.doc, "__getitem__", token.i)


@adapter("spacy.tokens.span.Span")
def _for_span(span: Any) -> Recipe:
    options = {"label": span.label, "kb_id": span.kb_id, "span_id": span.id}
    return Recipe(call_with, type(span), (span.doc, span.start, span.end), options)


@adapter("xgboost.core.DMatrix")
def _for_xgboost_matrix(matrix: Any) -> Recipe:
    if "Quantile" in type(matrix).__name__:
        raise Unsavable(f"a {type(matrix).__name__}, which XGBoost cannot write")
    return put_back(Recipe(_load_xgboost_matrix, block_from_file(matrix.save_binary)), matrix)


def _load_xgboost_matrix(block: StoredBlock) -> Any:
    with file_from_block(block) as path:
        return imported("xgboost").DMatrix(path)


@adapter("lightgbm.basic.Dataset")
def _for_lightgbm_dataset(dataset: Any) -> Recipe:
    if attributes(dataset).get("_handle") is None:
        return copy_directly(dataset)
    return put_back(Recipe(_load_lightgbm_dataset, block_from_file(dataset.save_binary), dataset.get_params()), dataset)


def _load_lightgbm_dataset(block: StoredBlock, parameters: dict[str, Any]) -> Any:
    with file_from_block(block) as path:
        return imported("lightgbm").Dataset(path, params={**parameters, "verbose": -1}).construct()


@adapter("PIL.ImageDraw.ImageDraw")
def _for_drawing_context(draw: Any) -> Recipe:
    return put_back(Recipe(type(draw), draw._image, draw.mode if draw.mode == draw._image.mode else "RGBA"), draw)


@adapter("datasets.table.Table")
def _for_arrow_table(table: Any) -> Recipe:
    """Its own pickling refers to the file that it maps, which may be far larger than the volume's free space."""
    return by_own_pickling(table, leave=("table", "_batches", "_schema", "_offsets"))


@adapter("ipywidgets.widgets.widget.Widget")
def _for_widget(widget: Any) -> Recipe:
    """A widget keeps its values and callbacks. The browser shows it again when a cell displays it."""
    values = {name: None if name in ("comm", "_model_id") else value for name, value in widget._trait_values.items()}
    recipe = copy_directly(widget, _trait_values=Recipe(dict, values))
    if widget.comm is not None:
        recipe.then(_open_widget, when=LATE)
        recipe.note = "a widget in it works only once it is displayed again"
    return recipe


def _open_widget(widget: Any) -> None:
    held = [each for value in widget._trait_values.values() for each in (value if type(value) is tuple else [value])]
    for child in held:
        if isinstance(child, imported("ipywidgets").Widget) and child.comm is None:
            _open_widget(child)
    widget.open()


@adapter("wandb.sdk.wandb_run.Run")
def _for_wandb_run(run: Any) -> Recipe:
    if run._is_finished:
        raise Transient("a finished Weights & Biases run")
    raise Unsavable("a Weights & Biases run that has not finished")


def _matplotlib_backend(matplotlib: Any) -> tuple[str, bool] | None:
    """Return the chosen backend, and whether pyplot has loaded it."""
    backend = dict.get(matplotlib.rcParams, "backend")
    loaded = getattr(sys.modules.get("matplotlib.pyplot"), "_backend_mod", None) is not None
    return (backend, loaded) if isinstance(backend, str) else None


def _matplotlib_style(matplotlib: Any) -> dict[str, Any]:
    return {name: value for name, value in dict.items(matplotlib.rcParams) if name != "backend"}


def _use_backend(matplotlib: Any, saved: tuple[str, bool]) -> None:
    """Loading the inline backend overwrites some of the style, so it must be loaded exactly if it was before."""
    backend, loaded = saved
    if dict.get(matplotlib.rcParams, "backend") != backend:
        matplotlib.use(backend)
    if loaded and "inline" in backend:
        imported("matplotlib.pyplot")._get_backend_mod()


setting("matplotlib", "backend", _matplotlib_backend, _use_backend, early=True, promised=False)
setting("matplotlib", "rcParams", _matplotlib_style, lambda matplotlib, style: dict.update(matplotlib.rcParams, style))
