#include "data/database.hpp"

#include <leveldb/db.h>
#include <lmdb.h>

#include <filesystem>
#include <map>
#include <mutex>
#include <utility>

#include "doppio/error.hpp"
#include "io/files.hpp"

namespace doppio::data {
namespace {

namespace fs = std::filesystem;

void check(int status, const std::string& path) {
  if (status != MDB_SUCCESS) fail(path, ": ", mdb_strerror(status));
}

void check(const leveldb::Status& status, const std::string& path) {
  if (!status.ok()) fail(path, ": ", status.ToString());
}

/// The map of an LMDB can grow only between transactions, so each must stay well inside its room.
constexpr size_t kRoomToWrite = size_t{1} << 30;
constexpr size_t kCommitBytes = kRoomToWrite / 16;

/// An LMDB environment with one transaction open. It takes no locks, which lets one process open
/// a database twice and read one in a read-only folder.
class Lmdb {
 public:
  Lmdb(std::string path, unsigned flags) : path_(std::move(path)), flags_(flags) {
    MDB_env* environment = nullptr;
    check(mdb_env_create(&environment), path_);
    environment_.reset(environment);
    // Files often ask for a terabyte. LMDB raises a size that is too small to the size in use.
    check(mdb_env_set_mapsize(environment, 1), path_);
    check(mdb_env_open(environment, path_.c_str(), flags | MDB_NOLOCK | MDB_NOSYNC, 0666), path_);
    begin();
  }

  /// The size that the data file should have.
  size_t used_bytes() const {
    MDB_envinfo info{};
    MDB_stat statistics{};
    mdb_env_info(environment_.get(), &info);
    mdb_env_stat(environment_.get(), &statistics);
    return (info.me_last_pgno + 1) * statistics.ms_psize;
  }

  MDB_cursor* open_cursor() {
    MDB_cursor* cursor = nullptr;
    check(mdb_cursor_open(transaction_.get(), table_, &cursor), path_);
    return cursor;
  }

  void put(const Record& record) {
    MDB_val key{record.key.size(), const_cast<char*>(record.key.data())};
    MDB_val value{record.value.size(), const_cast<char*>(record.value.data())};
    check(mdb_put(transaction_.get(), table_, &key, &value, 0), path_);
  }

  void commit() {
    check(mdb_txn_commit(transaction_.release()), path_);
    begin();
  }

 private:
  void begin() {
    if (flags_ != MDB_RDONLY) {
      check(mdb_env_set_mapsize(environment_.get(), used_bytes() + kRoomToWrite), path_);
    }
    MDB_txn* transaction = nullptr;
    check(mdb_txn_begin(environment_.get(), nullptr, flags_, &transaction), path_);
    transaction_.reset(transaction);
    check(mdb_dbi_open(transaction, nullptr, 0, &table_), path_);
  }

  std::string path_;
  unsigned flags_;
  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_{nullptr, mdb_env_close};
  std::unique_ptr<MDB_txn, void (*)(MDB_txn*)> transaction_{nullptr, mdb_txn_abort};
  MDB_dbi table_ = 0;
};

class LmdbCursor : public Cursor {
 public:
  explicit LmdbCursor(const std::string& path) : path_(path), database_(path, MDB_RDONLY) {
    // Reading the map past the end of the file would kill the process.
    require(fs::file_size(path + "/data.mdb") >= database_.used_bytes(), path,
            ": data.mdb is cut short");
    cursor_.reset(database_.open_cursor());
  }

  std::optional<Record> next() override {
    MDB_val key{};
    MDB_val value{};
    const int status = mdb_cursor_get(cursor_.get(), &key, &value, started_ ? MDB_NEXT : MDB_FIRST);
    started_ = status != MDB_NOTFOUND;
    if (!started_) return std::nullopt;
    check(status, path_);
    return Record{{static_cast<const char*>(key.mv_data), key.mv_size},
                  {static_cast<const char*>(value.mv_data), value.mv_size}};
  }

  bool keeps_records() const override { return true; }

 private:
  std::string path_;
  Lmdb database_;
  std::unique_ptr<MDB_cursor, void (*)(MDB_cursor*)> cursor_{nullptr, mdb_cursor_close};
  bool started_ = false;
};

void write_lmdb(const std::string& path, const Producer& produce) {
  fs::create_directory(path);
  Lmdb database(path, 0);
  size_t pending = 0;
  produce([&](const Record& record) {
    database.put(record);
    pending += record.key.size() + record.value.size();
    if (pending < kCommitBytes) return;
    database.commit();
    pending = 0;
  });
  database.commit();
}

std::unique_ptr<leveldb::DB> open_leveldb(const std::string& path, bool create) {
  leveldb::Options options;
  options.create_if_missing = create;
  options.write_buffer_size = size_t{64} << 20;
  options.max_open_files = 100;
  // Even a reader rewrites the latest records, and some builds of Caffe could not decompress them.
  options.compression = leveldb::kNoCompression;
  leveldb::DB* database = nullptr;
  check(leveldb::DB::Open(options, path, &database), path);
  return std::unique_ptr<leveldb::DB>(database);
}

/// A LevelDB can be open only once, and train and test nets often read the same one.
std::shared_ptr<leveldb::DB> share_leveldb(const std::string& path) {
  static std::mutex mutex;
  static std::map<fs::path, std::weak_ptr<leveldb::DB>> open;
  const std::lock_guard lock(mutex);
  std::weak_ptr<leveldb::DB>& entry = open[fs::canonical(path)];
  std::shared_ptr<leveldb::DB> database = entry.lock();
  if (!database) entry = database = open_leveldb(path, /*create=*/false);
  return database;
}

class LeveldbCursor : public Cursor {
 public:
  explicit LeveldbCursor(const std::string& path)
      : path_(path),
        database_(share_leveldb(path)),
        iterator_(database_->NewIterator(leveldb::ReadOptions())) {}

  std::optional<Record> next() override {
    if (iterator_->Valid()) {
      iterator_->Next();
    } else {
      iterator_->SeekToFirst();
    }
    check(iterator_->status(), path_);
    if (!iterator_->Valid()) return std::nullopt;
    return Record{{iterator_->key().data(), iterator_->key().size()},
                  {iterator_->value().data(), iterator_->value().size()}};
  }

 private:
  std::string path_;
  std::shared_ptr<leveldb::DB> database_;
  std::unique_ptr<leveldb::Iterator> iterator_;
};

void write_leveldb(const std::string& path, const Producer& produce) {
  const std::unique_ptr<leveldb::DB> database = open_leveldb(path, /*create=*/true);
  produce([&](const Record& record) {
    check(database->Put({}, {record.key.data(), record.key.size()},
                        {record.value.data(), record.value.size()}),
          path);
  });
}

bool exists(const std::string& path) {
  std::error_code error;
  const bool found = fs::exists(path, error);
  require(!error, path, ": ", error.message());
  return found;
}

}  // namespace

std::unique_ptr<Cursor> open_database(const std::string& path) {
  if (exists(path + "/data.mdb")) return std::make_unique<LmdbCursor>(path);
  if (exists(path + "/CURRENT")) return std::make_unique<LeveldbCursor>(path);
  fail(path, exists(path) ? ": is not the folder of an LMDB or LevelDB" : ": no such database");
}

void require_new_database(const std::string& path) {
  require(!exists(path), path, ": exists already; remove it or choose another name");
}

void write_database(const std::string& path, const std::string& backend, const Producer& produce) {
  require(backend == "lmdb" || backend == "leveldb", "the backend \"", backend,
          "\" is neither lmdb nor leveldb");
  require_new_database(path);
  io::write_atomically(path, [&](const std::string& temporary) {
    (backend == "lmdb" ? write_lmdb : write_leveldb)(temporary, produce);
  });
}

}  // namespace doppio::data
