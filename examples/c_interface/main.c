// Trains a model from C to follow a sine, and saves its weights: to wave.safetensors, or to the file that is named.
#include <math.h>
#include <stdio.h>
#include <wave.h>

enum { points = 128, steps = 2000 };

static int learn(wave* model, const char* path) {
  float x[points];
  float y[points];
  for (int i = 0; i < points; ++i) {
    x[i] = 6.0F * (float)i / (points - 1) - 3;
    y[i] = sinf(x[i]);
  }
  for (int step = 0; step < steps; ++step) {
    const float rate = 0.01F * (float)(steps - step) / steps;
    if (wave_set_state(model, "learning_rate", &rate, sizeof rate) != 0) return -1;
    if (wave_train(model, points, x, y, NULL) != 0) return -1;  // without a place for the loss, it does not wait
  }

  const float one = 1;
  float guess = 0;
  if (wave_predict(model, 1, &one, &guess) != 0) return -1;
  printf("sin(1) = %.2f\n", guess);
  return wave_save_weights(model, path);
}

int main(int argc, char** argv) {
  wave* model = wave_create(NULL);
  const int failed = model == NULL || learn(model, argc > 1 ? argv[1] : "wave.safetensors") != 0;
  if (failed) fprintf(stderr, "%s\n", wave_error());
  wave_destroy(model);
  return failed;
}
