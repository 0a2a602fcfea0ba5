// A function as JSON, which says of each op whether the passes made it or left it.
#ifndef FLASH_BRIDGE_JSON_H
#define FLASH_BRIDGE_JSON_H

#include "mlir/IR/Block.h"
#include "llvm/Support/JSON.h"

namespace mlir::flash::bridge {

/// Make it before the passes run, and call `write` after them. flashrt/bridge/ir.py reads the
/// result.
///
/// Values are numbers. The block's arguments come first and then its ops' results, in their
/// original order, so that the describer knows them without being told.
class JsonWriter {
public:
  explicit JsonWriter(Block &body);

  llvm::json::Value write();

private:
  struct Original {
    Operation *op;
    int64_t firstResult;
    SmallVector<int64_t> reads;
  };

  const Original *findOriginal(Operation *op) const;
  int64_t number(Value value);
  SmallVector<int64_t> listReads(Operation *op);
  llvm::json::Array define(ValueRange values);
  llvm::json::Value write(Block &block);
  llvm::json::Value write(Operation *op);

  Block &body;
  SmallVector<Original, 0> originals;
  DenseMap<Value, int64_t> numbers;
  int64_t count = 0;
};

/// The column of an op's source position, by which the describer tells its nodes apart; or 0.
unsigned getPlace(Location location);

} // namespace mlir::flash::bridge

#endif // FLASH_BRIDGE_JSON_H
