#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/checksum.h"
#include "io/file.h"
#include "support/check.h"

static void assert_holds(const char *path, const char *expected) {
    convoy_error err;
    char *data;
    int64_t size_bytes;
    ASSERT_OK(cvy_file_read(path, 100, &data, &size_bytes, &err));
    assert_int_equal(size_bytes, strlen(expected));
    assert_string_equal(data, expected);
    free(data);
}

static void failed_writes_keep_the_old_file_and_leave_no_litter(void **state) {
    (void)state;
    convoy_error err;
    char folder[] = "/tmp/convoy-file-XXXXXX";
    assert_int_equal(chdir(mkdtemp(folder)), 0);
    ASSERT_OK(cvy_make_folders("a/b/", &err));
    ASSERT_OK(cvy_file_write("a/b/file", "old", 3, &err));
    ASSERT_FAILS(cvy_make_folders("a/b/file/c", &err), CONVOY_ERROR_IO, "a/b/file/c");
    ASSERT_FAILS(cvy_file_write("missing/file", "", 0, &err), CONVOY_ERROR_IO, "missing/file");

    AtomicFile file;
    ASSERT_OK(cvy_atomic_open("a/b/file", &file, &err));
    ASSERT_OK(cvy_atomic_write(&file, "new", 3, &err));
    fflush(file.stream);
    cvy_atomic_abandon(&file);
    assert_holds("a/b/file", "old");

    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max});
    convoy_status status = cvy_file_write("a/b/file", "too long", 8, &err);
    setrlimit(RLIMIT_FSIZE, &before);
    ASSERT_FAILS(status, CONVOY_ERROR_IO, "ulimit");
    assert_holds("a/b/file", "old");

    assert_int_equal(symlink("a/b/file", "link"), 0);
    ASSERT_OK(cvy_file_write("link", "new", 3, &err));
    assert_holds("a/b/file", "new");
    assert_false(unlink("link") || unlink("a/b/file") || rmdir("a/b") || rmdir("a") || chdir("/") ||
                 rmdir(folder));
}

static void reads_stop_at_the_limit(void **state) {
    (void)state;
    convoy_error err;
    char *data;
    int64_t size_bytes;
    ASSERT_FAILS(cvy_file_read("/dev/zero", 1 << 20, &data, &size_bytes, &err), CONVOY_ERROR_INPUT, "limit");
    ASSERT_FAILS(cvy_file_read("/", 1 << 20, &data, &size_bytes, &err), CONVOY_ERROR_IO, "directory");
    assert_holds("/dev/null", "");
}

static void checksums_match_the_standard_in_any_pieces(void **state) {
    (void)state;
    assert_int_equal(cvy_crc32c(0, "123456789", 9), 0xe3069283);
    uint8_t ramp[32]; /* a test vector of RFC 3720 */
    for (int i = 0; i < 32; i++)
        ramp[i] = (uint8_t)i;
    assert_int_equal(cvy_crc32c_portable(0, ramp, 32), 0x46dd794e);
    for (size_t cut = 0; cut <= 32; cut++)
        assert_int_equal(cvy_crc32c(cvy_crc32c(0, ramp, cut), ramp + cut, 32 - cut), 0x46dd794e);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(failed_writes_keep_the_old_file_and_leave_no_litter),
                                       cmocka_unit_test(reads_stop_at_the_limit),
                                       cmocka_unit_test(checksums_match_the_standard_in_any_pieces)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
