"""The scale mechanism, the convexification inequality and curvature."""
