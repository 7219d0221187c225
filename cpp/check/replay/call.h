// One call of a core: what a binding does, with no framework.
#pragma once

#include <deque>
#include <functional>
#include <tuple>

#include "arguments.h"

namespace replay {

class Call {
 public:
  // `dtypes` has the dtype of each tensor result, where that is known.
  Call(const Value& arguments, const Value& dtypes)
      : given_(arguments.items), dtypes_(dtypes.items) {}

  // False if this instance of the core is for other dtypes.
  template <typename... Planned, typename... Computed>
  bool run(support::Status (*plan)(Planned...), void (*compute)(Computed...)) {
    std::tuple<Planned...> planned{next<std::decay_t<Planned>>()...};
    if (!arguments_.fits) return false;
    bool is_accepted = false;
    stack_bytes = watch([&] { is_accepted = std::apply(plan, planned).ok(); });
    if (!is_accepted) return true;
    position_ = 0;
    is_planned_ = true;
    std::tuple<Computed...> computed{next<std::decay_t<Computed>>()...};
    if (!arguments_.fits) return false;
    stack_bytes = std::max(stack_bytes, watch([&] { std::apply(compute, computed); }));
    results.tag = kList;
    for (const auto& result : results_) results.items.push_back(result());
    return true;
  }

  // None if plan() refused the call.
  Value results;
  int64_t stack_bytes = 0;

 private:
  template <typename T>
  T& next() {
    T& parameter = *arguments_.keep<T>();
    if (position_ >= given_.size()) return supply(parameter);
    return parameter = arguments_.get(As<T>(), given_[position_++]);
  }

  // plan()'s results.
  Shape& supply(Shape& shape) {
    planned_.push_back([&] { return std::vector{shape}; });
    return shape;
  }

  std::optional<Shape>& supply(std::optional<Shape>& shape) {
    planned_.push_back(
        [&] { return std::vector(shape ? 1 : 0, shape.value_or(Shape())); });
    return shape;
  }

  // compute()'s results.
  template <typename Element>
  View<Element>& supply(View<Element>& view) {
    return allocate(view, next_shapes()[0]);
  }

  template <typename Element>
  std::optional<View<Element>>& supply(std::optional<View<Element>>& view) {
    for (const Shape& shape : next_shapes()) allocate(view.emplace(), shape);
    return view;
  }

  template <typename Element>
  List<View<Element>>& supply(List<View<Element>>& list) {
    const std::vector<Shape> shapes = next_shapes();
    auto* views = arguments_.keep<View<Element>>(shapes.size());
    for (const Shape& shape : shapes) allocate(views[list.size++], shape);
    list.data = views;
    return list;
  }

  template <typename T>
  T& supply(T& number) {
    if constexpr (std::is_arithmetic_v<T>) {
      results_.push_back([&] {
        Value value;
        value.tag = std::is_integral_v<T> ? kInt : kFloat;
        if (value.tag == kInt) value.integer = number;
        value.real = number;
        return value;
      });
    }
    return number;
  }

#ifdef HAS_ANY
  // It is never a result.
  View<const support::Any>& supply(View<const support::Any>& view) { return view; }
#endif

#ifdef HAS_HOST
  support::Shapes& supply(support::Shapes& shapes) {
    planned_.push_back(
        [&] { return std::vector(shapes.items, shapes.items + shapes.size); });
    return shapes;
  }

  support::Scratch& supply(support::Scratch&) {
    if (is_planned_) {
      scratch_memory_.allocate(scratch_.bytes());
      scratch_.provide(scratch_memory_.bytes);
      // take() clears this for each array, but not for the padding after it.
      ASAN_POISON_MEMORY_REGION(scratch_memory_.bytes, scratch_.bytes());
    }
    return scratch_;
  }

  support::Parallel& supply(support::Parallel& parallel) {
    parallel.threads = kThreads;
    parallel.run = [](int64_t count, int64_t grain, auto range, const void* body) {
      const int64_t each = std::max(grain, (count + kThreads - 1) / kThreads);
      std::vector<Thread> threads;
      for (int64_t begin = each; begin < count; begin += each) {
        threads.emplace_back(
            [=] { range(begin, std::min(begin + each, count), body); });
      }
      range(0, std::min(each, count), body);
      for (Thread& thread : threads) thread.join();
    };
    return parallel;
  }

  support::Scratch scratch_;
  Value scratch_memory_;
#endif

  std::vector<Shape> next_shapes() {
    const std::vector<Shape> shapes = planned_.front()();
    planned_.pop_front();
    return shapes;
  }

  template <typename Element>
  View<Element>& allocate(View<Element>& view, const Shape& shape) {
    Value tensor;
    tensor.tag = kTensor;
    tensor.integer = dtype_number<Element>();
    if (const size_t number = allocated_++; number < dtypes_.size()) {
      arguments_.fits &= dtypes_[number].integer == tensor.integer;
    }
    tensor.allocate(shape.numel() * sizeof(Element));
    view = {reinterpret_cast<Element*>(tensor.bytes), shape};
    // Read later, since compute() may lower a bounded result's shape.
    results_.push_back([tensor, &view]() mutable {
      tensor.size = view.numel() * sizeof(Element);
      tensor.items.resize(view.shape.rank);
      for (int dim = 0; dim < view.shape.rank; ++dim) {
        tensor.items[dim].tag = kInt;
        tensor.items[dim].integer = view.shape[dim];
      }
      return tensor;
    });
    return view;
  }

  const std::vector<Value>&given_, &dtypes_;
  Arguments arguments_;
  size_t position_ = 0, allocated_ = 0;
  bool is_planned_ = false;
  std::deque<std::function<std::vector<Shape>()>> planned_;
  std::vector<std::function<Value()>> results_;
};

}  // namespace replay
