/** The colours, as readers with each kind of colour blindness see them. */

import { expect, test } from "@playwright/test";
import { categoryColour, GROWN, SHRUNK, type Rgb } from "../src/ui/colours";

/** From Machado, Oliveira and Fernandes (2009), at full severity. They apply to linear RGB. */
const VISIONS = {
  normal: [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
  protanopia: [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
  deuteranopia: [[0.367, 0.861, -0.228], [0.28, 0.673, 0.047], [-0.012, 0.043, 0.969]],
  tritanopia: [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
};
/** From linear sRGB to XYZ, as fractions of white's. */
const TO_XYZ = [[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]];
const CATEGORIES = ["application", "library", "kernel", "JS", "NAPI", "GC", "waiting", "other"];

const apply = (matrix: number[][], vector: number[]) => matrix.map((row) => Math.min(1, Math.max(0, row.reduce((sum, factor, index) => sum + factor * vector[index], 0))));
const linear = (colour: Rgb) => colour.map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);

function cielab(colour: Rgb, vision: number[][]) {
  const [x, y, z] = apply(TO_XYZ, apply(vision, linear(colour))).map(Math.cbrt);
  return [116 * y - 16, 500 * (x - y), 200 * (y - z)];
}

for (const [name, vision] of Object.entries(VISIONS)) {
  test(`categories, and growth and shrinking, are far apart with ${name} vision`, () => {
    const distance = (one: Rgb, other: Rgb) => Math.hypot(...cielab(one, vision).map((value, index) => value - cielab(other, vision)[index]));
    // About 2 is just noticeable.
    for (const [index, one] of CATEGORIES.entries()) {
      for (const other of CATEGORIES.slice(0, index)) expect(distance(categoryColour(one), categoryColour(other)), `${one} and ${other}`).toBeGreaterThan(15);
    }
    expect(distance(GROWN, SHRUNK)).toBeGreaterThan(40);
  });
}

test("a label has the contrast of 4.5 that WCAG asks for on every category", () => {
  const luminance = (colour: Rgb) => apply(TO_XYZ, linear(colour))[1] + 0.05;
  for (const colour of [...CATEGORIES.map(categoryColour), GROWN, SHRUNK]) expect(luminance(colour) / luminance([20, 23, 28])).toBeGreaterThan(4.5);
});
