#include "tests/programs/hostile/hostile.h"

int main(int count, char** words) {
  using namespace hostile;
  Scenarios all;
  for (Scenarios some : {Races(), SideDoors(), Thefts(), Memory(), Adoption(), Floods()})
    all.merge(some);
  return RunScenario(count, words, all);
}
