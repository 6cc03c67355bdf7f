/* tenstorrent.h from C99, with the bad arguments that C++ cannot give. The second device is a TPU.
 */
#include <devgate/tenstorrent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static void expect(int code, devgate_status* status) {
  if (devgate_status_code(status) != code) {
    fprintf(stderr, "wanted errno %d, got '%s'\n", code, devgate_status_message(status));
    exit(1);
  }
  devgate_status_destroy(status);
}

static const char* node_of(const devgate_platform* platform, size_t device) {
  return devgate_info_node(devgate_platform_device_info(platform, device), 0);
}

int main(void) {
  static char tiles[2048];
  const devgate_tt_place dram = {0, 17, 12, 0x1000};
  devgate_platform* platform;
  devgate_tt_card* card;
  devgate_tt_window* window;
  size_t count;

  expect(EINVAL, devgate_tt_format_sizes(DEVGATE_TT_INT8, NULL));
  expect(EINVAL, devgate_tt_tiled_size(DEVGATE_TT_INT8, 1, 1, NULL));
  expect(EINVAL, devgate_tt_chunk_offset(DEVGATE_TT_INT8, 0, 0, 0, NULL));
  expect(EINVAL, devgate_tt_row_runs(DEVGATE_TT_INT8, 0, 1, NULL, &count));
  expect(EINVAL, devgate_tt_tilize(DEVGATE_TT_INT8, 32, 32, NULL, 1024, tiles, 1024));
  expect(EINVAL, devgate_tt_tilize(DEVGATE_TT_INT8, 32, 32, tiles, 1024, tiles + 1023, 1024));
  expect(EINVAL, devgate_tt_untilize(DEVGATE_TT_INT8, 32, 32, tiles, 1024, tiles + 1023, 1024));
  expect(0, devgate_tt_tilize(DEVGATE_TT_INT8, 32, 32, tiles, 1024, tiles + 1024, 1024));

  expect(0, devgate_platform_connect(NULL, DEVGATE_TRANSPORT_RING, &platform));
  expect(EINVAL, devgate_tt_card_open(platform, NULL, &card));
  expect(ENODEV, devgate_tt_card_open(platform, "/dev/null", &card));
  expect(ENODEV, devgate_tt_card_open(platform, node_of(platform, 1), &card));
  expect(EINVAL, devgate_tt_card_write(card, dram, "hello", 6));
  expect(0, devgate_tt_card_open(platform, node_of(platform, 0), &card));
  devgate_platform_destroy(platform);

  expect(EINVAL, devgate_tt_card_read(card, dram, NULL, 1));
  expect(EINVAL, devgate_tt_card_write(card, dram, NULL, 1));
  expect(EINVAL, devgate_tt_window_map(card, dram, 6, NULL));
  expect(0, devgate_tt_card_write(card, dram, "hello", 6));
  expect(0, devgate_tt_window_map(card, dram, 6, &window));
  devgate_tt_card_destroy(card);
  puts(devgate_tt_window_data(window));
  devgate_tt_window_destroy(window);
  return 0;
}
