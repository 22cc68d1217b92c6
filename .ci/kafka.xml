<!-- The Kafka broker that tests/support/kafka.py starts, for Maven's `dependency:copy-dependencies`. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>capybara</groupId>
  <artifactId>kafka-for-tests</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.1.0</version>
    </dependency>
  </dependencies>
</project>
