#include <gflags/gflags.h>
#include <zlib.h>

#include "cli/data_tools.hpp"
#include "cli/upgrade_tools.hpp"
#include "data/database.hpp"
#include "data/datum.hpp"
#include "io/messages.hpp"
#include "io/support.hpp"
#include "proto/net.pb.h"

namespace doppio::cli {
namespace {

using namespace std::string_literals;
using io::read_file;
using io::write_file;
using testing::ElementsAre;

class Tools : public InFolder {
 protected:
  Tools() {
    write_image("a.png", {2, 1, 3, {'r', 'g', 'b', 'R', 'G', 'B'}});
    write_image("b c.png", {1, 1, 1, {'x'}});
    write_file("list", "a.png 4\r\nb c.png\t5\r\n");
  }

  static void set(const char* flag, const char* value) {
    gflags::SetCommandLineOption(flag, value);
  }

  /// Each record as "key shape label pixels".
  static std::vector<std::string> records(const std::string& path) {
    std::vector<std::string> result;
    const auto cursor = data::open_database(path);
    while (const auto record = cursor->next()) {
      const proto::Datum datum = data::read_datum(record->value);
      result.push_back(text(record->key, " ", data::shape_of(datum), " ", datum.label(), " ",
                            datum.data().substr(0, 6)));
    }
    return result;
  }

  static proto::Datum first_stored(const std::string& path) {
    proto::Datum datum;
    datum.ParseFromString(std::string(data::open_database(path)->next().value().value));
    return datum;
  }

 private:
  gflags::FlagSaver flags_;
};

TEST_F(Tools, ConvertImagesetStoresBgrPlanesUnderNumberedKeys) {
  for (const char* backend : {"lmdb", "leveldb"}) {
    set("backend", backend);
    EXPECT_EQ(convert_imageset({"./", "list", backend + "/"s}), 0);
    EXPECT_THAT(records(backend),
                ElementsAre("00000000_a.png 3x1x2 4 bBgGrR", "00000001_b c.png 3x1x1 5 xxx"));
  }
}

TEST_F(Tools, ConvertImagesetEncodesAgainOnlyWhereItMust) {
  set("encoded", "true");
  convert_imageset({"./", "list", "same"});
  EXPECT_EQ(first_stored("same").data(), read_file("a.png"));
  EXPECT_EQ(records("same")[1], "00000001_b c.png 3x1x1 5 xxx");

  set("encode_type", "jpg");
  set("gray", "true");
  set("resize_width", "3");
  set("resize_height", "1");
  convert_imageset({"./", "list", "changed"});
  EXPECT_THAT(first_stored("changed").data(), testing::StartsWith("\xff\xd8"));
  EXPECT_EQ(records("changed")[1], "00000001_b c.png 1x1x3 5 xxx");
}

TEST_F(Tools, LeavesALeveldbUncompressed) {
  const std::string plain(2000, 'x');
  data::write_database("db", "leveldb", [&](const data::Put& put) { put({"key", plain}); });
  EXPECT_EQ(data::open_database("db")->next().value().value, plain);
  std::string files;
  for (const auto& file : std::filesystem::directory_iterator("db"))
    files += read_file(file.path());
  EXPECT_THAT(files, testing::HasSubstr(plain));
}

TEST_F(Tools, ConvertImagesetKeepsTheReadableImagesButFails) {
  write_file("list", "gone.png 0\na.png 1");
  EXPECT_ERROR(convert_imageset({"./", "list", "db"}), "db: has only 1 of the 2 images");
  EXPECT_EQ(records("db").size(), 1);
}

TEST_F(Tools, ConvertImagesetLeavesNoHalfDatabaseAndReplacesNone) {
  convert_imageset({"./", "list", "db"});
  EXPECT_ERROR(convert_imageset({"./", "list", "db"}), "db: exists already");
  EXPECT_ERROR(convert_imageset({"wrong/", "list", "other"}), "none of its images");
  set("check_size", "true");
  EXPECT_ERROR(convert_imageset({"./", "list", "other"}), "list:2: b c.png has the shape 3x1x1");
  EXPECT_THAT(files_in("."), ElementsAre("a.png", "b c.png", "db", "list"));
}

TEST_F(Tools, MnistMayBeZippedAndHasAMean) {
  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x02"s + "acc\xff";
  gzFile zipped = gzopen("images.gz", "wb");
  gzwrite(zipped, images.data(), images.size());
  gzclose(zipped);
  write_file("labels", "\0\0\x08\x01\0\0\0\x02\x07\x09"s);
  convert_mnist_data({"images.gz", "labels", "db"});
  EXPECT_THAT(records("db"), ElementsAre("00000000 1x1x2 7 ac", "00000001 1x1x2 9 c\xff"));

  compute_image_mean({"db", "mean"});
  EXPECT_EQ(io::read_binaryproto("mean"), (io::Array{{1, 1, 1, 2}, {'b', ('c' + 255) / 2.f}}));

  EXPECT_ERROR(convert_mnist_data({"labels", "images.gz", "x"}), "not an MNIST file of images");
  cut_in_half("images.gz");
  EXPECT_ERROR(convert_mnist_data({"images.gz", "labels", "x"}), "images.gz: unexpected end");
}

TEST_F(Tools, CifarMakesBothDatabasesOrNeither) {
  for (char i = 1; i <= 5; ++i)
    write_file(text("data_batch_", +i, ".bin"), i + std::string(3072, 'p'));
  write_file("test_batch.bin", "short");
  EXPECT_ERROR(convert_cifar_data({".", ".", "lmdb"}), "test_batch.bin: is cut short");
  write_file("test_batch.bin", '\x09' + std::string(3072, 'q'));
  convert_cifar_data({".", ".", "lmdb"});
  EXPECT_EQ(records("cifar10_train_lmdb").back(), "00004 3x32x32 5 pppppp");
  EXPECT_THAT(records("cifar10_test_lmdb"), ElementsAre("00000 3x32x32 9 qqqqqq"));
}

TEST_F(Tools, UpgradeWritesTodaysFormBesideTheInput) {
  write_file("net", "layers { type: RELU blobs { data: 0.5 } }");
  write_file("solver", "solver_type: ADAM");
  proto::NetParameter net;
  io::parse_text_message(read_file("net"), "net", net);
  io::write_binary_message("model", net);

  upgrade_net_proto_text({"net", "new net"});
  upgrade_net_proto_binary({"model", "new model"});
  upgrade_solver_proto_text({"solver", "new solver"});
  io::read_binary_message("new model", net, "a caffemodel");
  EXPECT_EQ(net.ShortDebugString(), R"(layer { type: "ReLU" blobs { data: 0.5 } })");
  EXPECT_EQ(read_file("new net"), net.DebugString());
  EXPECT_EQ(read_file("new solver"), "type: \"Adam\"\n");
  EXPECT_ERROR(upgrade_net_proto_text({"net", "./net"}), "is also the input");
}

}  // namespace
}  // namespace doppio::cli
