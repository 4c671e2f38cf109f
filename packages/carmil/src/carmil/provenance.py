"""Where features came from. A model is only meaningful on features made the same way."""

from dataclasses import asdict, dataclass, replace
from typing import Self

from wsi_core import InputError, TileBag

_SCALE_TOLERANCE = 0.01


@dataclass(frozen=True, kw_only=True)
class FeatureSource:
    """None is what neither the file nor the user says."""

    dim: int
    encoder: str | None = None
    mpp: float | None = None
    size_px: int | None = None
    weights_sha256: str | None = None
    preprocessing: str | None = None

    @classmethod
    def of(cls, bag: TileBag) -> Self:
        source = cls(dim=bag.features.shape[1], mpp=bag.grid.mpp, size_px=bag.grid.size_px)
        if bag.encoder is None:
            return source
        return replace(
            source,
            encoder=bag.encoder.name,
            weights_sha256=bag.encoder.weights_sha256,
            preprocessing=bag.encoder.preprocessing,
        )

    def declared(self, encoder: str | None, mpp: float | None) -> Self:
        """Fill in what the file does not say."""
        return replace(self, encoder=self.encoder or encoder, mpp=self.mpp or mpp)

    def check_bag(self, bag: TileBag, name: object, encoder: str | None, mpp: float | None) -> None:
        """Raise unless a model of these features can take the bag. What the user declares holds
        for whichever of the two does not say.
        """
        given = FeatureSource.of(bag).declared(encoder, mpp)
        self.declared(encoder, mpp).require(given, name, "the model")

    def require(self, other: "FeatureSource", name: object, reference: str) -> None:
        """Raise unless `other`, the features of `name`, can be used with those of `reference`."""
        expected, found = asdict(self), asdict(other)
        for source in (expected, found):
            # A name can say where the weights were read from, and a hash says more than any name.
            both_hashed = self.weights_sha256 and other.weights_sha256
            source["encoder"] = (
                ""
                if both_hashed
                else source["encoder"] and source["encoder"].partition("@")[0].casefold()
            )
        if self.weights_sha256 and other.weights_sha256 not in (None, self.weights_sha256):
            cause = (
                f"its features come from other weights ({other.encoder}) than those of {reference} "
            )
            raise InputError(
                name, f"{cause}({self.encoder})", "Embed every slide with one encoder."
            )
        for key in ("encoder", "mpp", *expected):
            want, got = expected[key], found[key]
            if want is None or got is None:
                if key in ("encoder", "mpp") and want != got:
                    cause = f"only one of it and {reference} states the {key} of its features"
                    remedy = "Declare the other's with --features-encoder and --features-mpp."
                    raise InputError(name, cause, remedy)
            elif abs(got / want - 1) > _SCALE_TOLERANCE if key == "mpp" else got != want:
                cause = f"its features have {key} {got}, but those of {reference} have {want}"
                raise InputError(name, cause, "Embed every slide with one encoder and scale.")

    def __str__(self) -> str:
        scale = f"{self.mpp:g} µm/px" if self.mpp else "an unstated scale"
        return f"{self.encoder or 'an unstated encoder'} at {scale}, {self.dim} features"
