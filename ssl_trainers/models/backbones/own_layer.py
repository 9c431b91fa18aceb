"""A --model that names a function or class of the run's config is a backbone of one layer."""

from ssl_trainers.models.backbones.base import Backbone, Layer
from ssl_trainers.utils.deferred import keras
from ssl_trainers.utils.errors import UserError
from ssl_trainers.utils.plug_ins import import_callable


class OwnLayer(Backbone):
    layers = ("output",)
    is_decodable = False

    def stages(self, channels: int) -> list[Layer]:
        path, images = self.config.model, keras.Input((None, None, channels))
        need = (
            f"--model {path} must give a Keras layer from images of any size to a map or a vector"
        )
        if not isinstance(network := import_callable(path, "--model")(self.config), keras.Layer):
            raise UserError(f"{need}, not a {type(network).__name__}.")
        try:
            output = network(images)
        except ValueError as error:
            raise UserError(f"{need}. Keras says: {' '.join(str(error).split())}") from None
        if len(shape := list(getattr(output, "shape", []))) not in (2, 4):
            raise UserError(f"{need}, not to {output}.")
        if len(shape) == 2:  # a vector becomes a map of one cell
            output = keras.layers.Reshape((1, 1, shape[-1]))(output)
        return [keras.Model(images, output, name=self.layers[0])]
